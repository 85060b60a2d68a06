package openapi

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/toolmux/toolmux/internal/names"
)

// A Filter names operations: by a tag, or by a pattern for the id or for "METHOD /path".
type Filter struct{ Tags, Operations []string }

// matches returns the operations that the filter names. A name that matches none is taken for a mistake.
func (f Filter) matches(all []*Operation) (map[*Operation]bool, error) {
	matched := map[*Operation]bool{}
	for i, name := range slices.Concat(f.Tags, f.Operations) {
		kind, fits := "tag", func(op *Operation) bool { return slices.Contains(op.Tags, name) }
		if i >= len(f.Tags) {
			kind, fits = "id", func(op *Operation) bool {
				return names.Match(name, op.ID) || strings.Contains(name, " ") && names.Match(name, op.Method+" "+op.Path)
			}
		}
		if !slices.ContainsFunc(all, fits) {
			return nil, fmt.Errorf("no operation has the %s %q", kind, name)
		}
		for _, op := range all {
			matched[op] = matched[op] || fits(op)
		}
	}
	return matched, nil
}

// choose applies the filters.
func (d *Document) choose(all []*Operation) ([]*Operation, error) {
	included, err := d.opts.Include.matches(all)
	if err != nil {
		return nil, err
	}
	excluded, err := d.opts.Exclude.matches(all)
	if err != nil {
		return nil, err
	}
	includeAll := d.opts.Include.Tags == nil && d.opts.Include.Operations == nil
	return slices.DeleteFunc(all, func(op *Operation) bool { return excluded[op] || !includeAll && !included[op] }), nil
}

// giveNames names each operation: by its id if that makes a readable name of a tool, and
// otherwise by the first better name that fits and that no other operation may want.
func (d *Document) giveNames(all []*Operation) {
	wanted := map[string]int{}
	for _, op := range all {
		wanted[op.ID]++
		for _, name := range d.betterNames(op) {
			wanted[name]++
		}
	}
	for _, op := range all {
		op.Name = op.ID
		better := d.betterNames(op)
		if i := slices.IndexFunc(better, func(name string) bool { return wanted[name] == 1 && d.fits(name) }); i >= 0 {
			op.Name = better[i]
		} else if !readable(op.ID) {
			op.Name = methodAndPath(op.Method, op.Path)
		}
	}
}

func (d *Document) fits(name string) bool {
	return names.Valid(names.Clean(d.opts.Prefix + "_" + name))
}

// betterNames returns names for an operation whose id is too long because FastAPI has made
// it, of a function's name, the path and the method.
func (d *Document) betterNames(op *Operation) []string {
	if d.fits(op.ID) {
		return nil
	}
	method := "_" + strings.ToLower(op.Method)
	function, ok := strings.CutSuffix(op.ID, strings.ReplaceAll(names.Clean("_" + op.Path)[1:], "-", "_")+method)
	if !ok || function == "" {
		return nil
	}
	return []string{function, function + method, methodAndPath(op.Method, op.Path)}
}

// readable reports whether most of an id's letters survive in the name of a tool, which is ASCII.
func readable(id string) bool {
	balance := 0
	for _, r := range id {
		if unicode.IsLetter(r) && r <= unicode.MaxASCII {
			balance++
		} else if unicode.IsLetter(r) {
			balance--
		}
	}
	return balance > 0
}

func methodAndPath(method, path string) string {
	steps := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune("/{}", r) })
	return strings.Join(append([]string{strings.ToLower(method)}, steps...), "_")
}
