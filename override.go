package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/argument"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/names"
)

// An Override changes how a tool looks, and what it is called with. What it leaves empty stays as it is.
type Override struct {
	Name        string                      `json:"name"`
	Description string                      `json:"description" config:"literal"`
	Annotations json.RawMessage             `json:"annotations"` // merged into the tool's own; null removes one
	Arguments   map[string]ArgumentOverride `json:"arguments"`
}

// An ArgumentOverride changes one argument. Its values are encoded as JSON.
type ArgumentOverride struct {
	// Fixed is the value of every call. The argument leaves the schema, and whatever a caller
	// sends for it, in any spelling, is dropped. A JSON null leaves it out of every call.
	Fixed any `json:"fixed"`
	// Default is the value of a call that gives none, or null.
	Default     any    `json:"default"`
	Description string `json:"description" config:"literal"`

	// written is Fixed as a config file has it, before its variables are expanded. An
	// approval shows this, since a variable often holds a secret.
	written json.RawMessage
}

// Wrap returns t with an override, for [Options.Transform] or [Toolkit.Register]. It panics
// on an override that no tool could take, such as one with a value that is not JSON.
func Wrap(t Tool, o Override) Tool {
	if err := o.check(); err != nil {
		panic(fmt.Sprintf("toolmux.Wrap %q: %v", t.Info().Name, err))
	}
	return o.apply(asFuncTool(t))
}

func (o *Override) check() error {
	if o.Name != "" && !names.Valid(o.Name) {
		return fmt.Errorf("the name must match %s", names.Rule)
	}
	if !rawjson.IsNull(o.Annotations) {
		annotations, err := rawjson.ParseObject(o.Annotations)
		if err != nil {
			return toolschema.CheckAnnotations(o.Annotations)
		}
		for _, m := range annotations { // a mistyped hint would leave the rules with the tool's own
			i := slices.IndexFunc(toolschema.HintNames, func(hint string) bool {
				return strings.EqualFold(hint, m.Name) || strings.EqualFold(hint, m.Name+"Hint")
			})
			if i >= 0 && toolschema.HintNames[i] != m.Name {
				return fmt.Errorf("annotations: %w", configfile.Mistyped(m.Name, toolschema.HintNames[i]))
			}
		}
		if err := toolschema.CheckAnnotations(withoutNulls(annotations).JSON()); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.Arguments)) {
		a := o.Arguments[name]
		if a.Fixed != nil && a.Default != nil {
			return fmt.Errorf("the argument %q has both a fixed value and a default", name)
		}
		if _, err := typeschema.Encode([]any{a.Fixed, a.Default}); err != nil {
			return fmt.Errorf("the argument %q: %w", name, err)
		}
	}
	return nil
}

func withoutNulls(o rawjson.Object) rawjson.Object {
	return o.Drop(func(m rawjson.Member) bool { return rawjson.IsNull(m.Value) })
}

// mergeAnnotations returns the members of base and of over, which wins.
func mergeAnnotations(base, over json.RawMessage) rawjson.Object {
	merged, _ := rawjson.ParseObject(base)
	members, _ := rawjson.ParseObject(over)
	for _, m := range members {
		merged = merged.With(m.Name, m.Value)
	}
	return merged
}

// apply returns the tool with the override, which has been checked.
func (o *Override) apply(inner *funcTool) *funcTool {
	tool := inner.named(cmp.Or(o.Name, inner.info.Name))
	tool.info.Description = cmp.Or(o.Description, tool.info.Description)
	if !rawjson.IsNull(o.Annotations) {
		tool.info.Annotations = withoutNulls(mergeAnnotations(tool.info.Annotations, o.Annotations)).JSON()
	}
	if len(o.Arguments) == 0 {
		return tool
	}
	var edits []argument.Edit
	for _, name := range slices.Sorted(maps.Keys(o.Arguments)) {
		a := o.Arguments[name]
		edits = append(edits, argument.Edit{Name: name, Fixed: encodeIfSet(a.Fixed), Shown: a.written, Default: encodeIfSet(a.Default), Description: a.Description})
	}
	editor := argument.NewEditor(inner.info.InputSchema, edits)
	tool.info.InputSchema = editor.Schema
	if whole := inner.info.wholeInputSchema(); whole != nil {
		tool.info.shortened = &shortenedSchema{editor.Schema, argument.NewEditor(whole, slices.Clone(edits)).Schema}
	}
	edit := func(ctx context.Context, args json.RawMessage, toShow bool) (json.RawMessage, error) {
		if toShow {
			return editor.Apply(args, nil)
		}
		return editor.Apply(args, func(text string) (string, error) { return expandForCaller(ctx, text) })
	}
	tool.run = func(ctx context.Context, args json.RawMessage) (*Result, error) {
		args, err := edit(ctx, args, false)
		if err != nil {
			return nil, err
		}
		return inner.run(ctx, args)
	}
	tool.complete = func(ctx context.Context, args json.RawMessage, toShow bool) (json.RawMessage, error) {
		args, err := edit(ctx, args, toShow)
		if err != nil {
			return nil, err
		}
		return inner.completed(ctx, args, toShow)
	}
	if inner.check != nil {
		tool.check = func(args json.RawMessage) error {
			args, err := edit(context.Background(), args, false)
			if err != nil {
				return nil //nolint:nilerr // a value differs by caller, so only run can tell
			}
			return inner.check(args)
		}
	}
	return tool
}

func encodeIfSet(v any) json.RawMessage {
	if v == nil {
		return nil
	}
	data, _ := typeschema.Encode(v) // the override has been checked
	return data
}

// expandForCaller replaces the variables in a fixed value that differ by caller.
func expandForCaller(ctx context.Context, text string) (string, error) {
	if percaller.In(text) == nil {
		return text, nil
	}
	return valuesOfCall(ctx).Expand(text)
}

// reshape puts in each entry's place what the transform and then the overrides make of it. A tool
// that gets another name does not take it from one that has it already.
func (s *snapshot) reshape(tk *Toolkit) {
	if tk.opts.Transform == nil && len(s.config.Overrides) == 0 {
		return
	}
	var kept []*entry
	clear(s.byName)
	for _, e := range s.entries {
		delete(s.byOrigin, e.origin)
		if tk.opts.Transform != nil {
			e = tk.transformed(e)
		}
		if e == nil {
			continue
		}
		if o := overrideFor(s.config.Overrides, e); o != nil {
			e = e.with(o.apply(e.tool.named(e.info.Name)))
		}
		kept, s.byOrigin[e.origin] = append(kept, e), e
		if e.info.Name == e.original.Name {
			s.byName[e.info.Name] = e
		}
	}
	for _, e := range kept {
		for s.byName[e.info.Name] != nil && s.byName[e.info.Name] != e {
			e.info.Name = names.Hashed(e.info.Name, e.original.Name)
		}
		s.byName[e.info.Name] = e
	}
	s.entries = kept
}

// transformed returns the entry that takes the place of e, or nil. A tool that the transform
// fails on is dropped, since the transform may be what makes it safe.
func (tk *Toolkit) transformed(e *entry) *entry {
	defer func() {
		if v := recover(); v != nil {
			tk.log.Error("dropping a tool after a panic in Transform", "tool", e.info.Name, "panic", v)
		}
	}()
	given := e.tool.named(e.info.Name)
	transformed := tk.opts.Transform(given)
	if transformed == nil {
		return nil
	}
	tool := asFuncTool(transformed)
	if tool == given {
		return e
	}
	if err := tool.info.check(); err != nil {
		tk.log.Error("dropping a tool that Transform has made invalid", "tool", e.info.Name, "error", err)
		return nil
	}
	return e.with(tool)
}

// with returns an entry for a tool that has been made of e's, and that keeps its identity.
func (e *entry) with(tool *funcTool) *entry {
	tool = tool.named(tool.info.Name)
	tool.skills, tool.info.Source, tool.info.Server, tool.info.OriginalName = e.tool.skills, e.info.Source, e.info.Server, e.info.OriginalName
	reshaped := e.tk.newEntry(tool, e.origin, tool.info.Name)
	reshaped.original, reshaped.replaces = e.original, e.replaces
	return reshaped
}

// overrideFor merges the overrides whose patterns match a tool, or returns nil if none does.
// Where they differ, a name wins over a pattern, and a longer pattern over a shorter.
func overrideFor(overrides map[string]Override, e *entry) *Override {
	var patterns []string
	for pattern := range overrides {
		if e.original.matches(pattern) {
			patterns = append(patterns, pattern)
		}
	}
	if patterns == nil {
		return nil
	}
	slices.SortFunc(patterns, func(a, b string) int {
		return cmp.Or(min(strings.Count(b, "*"), 1)-min(strings.Count(a, "*"), 1), len(a)-len(b), strings.Compare(a, b))
	})
	merged, properties := &Override{Arguments: map[string]ArgumentOverride{}}, toolschema.Properties(e.info.InputSchema)
	for _, pattern := range patterns {
		o := overrides[pattern]
		merged.Name, merged.Description = cmp.Or(o.Name, merged.Name), cmp.Or(o.Description, merged.Description)
		if !rawjson.IsNull(o.Annotations) {
			merged.Annotations = mergeAnnotations(merged.Annotations, o.Annotations).JSON()
		}
		for name, a := range o.Arguments {
			name, declared := argument.Declared(name, properties)
			if !declared && strings.Contains(pattern, "*") && argument.ListsAll(e.info.InputSchema) {
				if a.Fixed == nil {
					continue
				}
				a = ArgumentOverride{Fixed: json.RawMessage("null")} // this tool does not take it, and no caller may send it
			}
			earlier := merged.Arguments[name]
			if a.Fixed == nil && (a.Default == nil || earlier.Fixed != nil) { // only another fixed value undoes one
				a.Fixed, a.written, a.Default = earlier.Fixed, earlier.written, earlier.Default
			}
			a.Description = cmp.Or(a.Description, earlier.Description)
			merged.Arguments[name] = a
		}
	}
	return merged
}

func (c *Config) checkOverrides() error {
	for _, pattern := range slices.Sorted(maps.Keys(c.Overrides)) {
		o := c.Overrides[pattern]
		if err := o.check(); err != nil {
			return fmt.Errorf("overrides.%s: %w", pattern, err)
		}
		if o.Name != "" && strings.Contains(pattern, "*") {
			return fmt.Errorf(`overrides.%s: a "name" is for one tool, and this is a pattern`, pattern)
		}
	}
	return nil
}

func (s *snapshot) faultOfOverride(pattern string) string {
	o := s.config.Overrides[pattern]
	covered := slices.DeleteFunc(slices.Clone(s.entries), func(e *entry) bool { return !e.original.matches(pattern) })
	switch {
	case s.mayLackTools([]string{pattern}):
		return ""
	case len(covered) == 0:
		return "changes nothing: " + noSuchTool
	case o.Name != "" && covered[0].info.Name != o.Name:
		return fmt.Sprintf("gives a name that is taken, so the tool is called %s", covered[0].info.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Arguments)) {
		takes := func(e *entry) bool {
			_, declared := argument.Declared(name, toolschema.Properties(e.original.InputSchema))
			return declared || !argument.ListsAll(e.original.InputSchema)
		}
		if !slices.ContainsFunc(covered, takes) {
			return fmt.Sprintf("names the argument %q, which none of its tools has", name)
		}
	}
	return ""
}
