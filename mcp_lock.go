package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/atomicfile"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A Lock is a record of the tools that servers offered when they were last reviewed.
// With one in [LoadOptions.LockFile], those tools are listed at once, a server starts at
// its first call, and a tool that is new or has changed is withheld. A nil Lock is empty.
type Lock struct {
	servers map[string]*lockedServer
}

const lockVersion = 1

type lockFile struct {
	Version int                      `json:"version"`
	Servers map[string]*lockedServer `json:"servers"`
}

// A lockedServer is what a server offered, with labels in place of the config's secrets.
type lockedServer struct {
	Instructions json.RawMessage  `json:"instructions,omitempty"`
	Capabilities rawjson.Object   `json:"capabilities,omitempty"`
	Tools        []rawjson.Object `json:"tools"`
	Prompts      []rawjson.Object `json:"prompts,omitempty"`
	Templates    []rawjson.Object `json:"resourceTemplates,omitempty"`
}

// ReadLock reads a lock file. If there is none, the error matches [fs.ErrNotExist].
func ReadLock(path string) (*Lock, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text := jsontext.Value(textfile.Decode(data))
	var file lockFile
	if err = text.Compact(jsontext.AllowDuplicateNames(true)); err == nil {
		err = json.Unmarshal(text, &file)
	}
	switch {
	case file.Version > lockVersion:
		return nil, fmt.Errorf("lock file %s has version %d, which needs a newer toolmux", path, file.Version)
	case err == nil && file.Version != lockVersion:
		err = errors.New("it has no version")
	}
	if err != nil {
		return nil, fmt.Errorf("lock file %s is damaged; restore it, or delete it and run `toolmux lock`: %w", path, err)
	}
	maps.DeleteFunc(file.Servers, func(_ string, s *lockedServer) bool { return s == nil })
	nameless := func(item rawjson.Object) bool { return item.Text("name") == "" }
	for _, s := range file.Servers {
		s.Tools, s.Prompts = slices.DeleteFunc(s.Tools, nameless), slices.DeleteFunc(s.Prompts, nameless)
	}
	return &Lock{file.Servers}, nil
}

func (o *LoadOptions) readLock() (*Lock, error) {
	if o.LockFile == "" {
		return nil, nil
	}
	lock, err := ReadLock(o.LockFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return lock, err
}

// RecordLock starts the servers, records what they offer, and stops them. It returns the new
// lock, how that differs from the one in opts.LockFile, and the status of each server.
// A server that is disabled or has failed keeps its old record. No file is written.
func RecordLock(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions) (*Lock, []LockChange, map[string]ServerStatus, error) {
	once := *cmp.Or(opts, &LoadOptions{})
	old, err := once.readLock()
	if err != nil {
		return nil, nil, nil, err
	}
	once.LockFile, once.Background, once.Retry = "", false, false
	source, err := LoadMCP(ctx, servers, &once)
	if err != nil {
		return nil, nil, nil, err
	}
	defer source.Close()
	lock, status := &Lock{map[string]*lockedServer{}}, source.Status()
	for name, server := range source.entries {
		if state := status[name].State; state == StateConnected || state == StateIdle {
			lock.servers[name] = lockServer(server.link.Listing(), &server.config)
			lock.servers[name].keepSpelling(cmp.Or(old.server(name), &lockedServer{}))
		} else if old != nil && old.servers[name] != nil {
			lock.servers[name] = old.servers[name]
		}
	}
	return lock, lock.changesFrom(old), status, nil
}

func lockServer(l *upstream.Listing, config *ServerConfig) *lockedServer {
	hide, _ := config.secrets().Reversible()
	sorted := func(items []rawjson.Object) []rawjson.Object {
		hidden := make([]rawjson.Object, len(items))
		for i, item := range items {
			hidden[i] = replaceIn(item, hide)
		}
		sortByName(hidden)
		return hidden
	}
	s := &lockedServer{Capabilities: replaceIn(l.Capabilities, hide), Tools: sorted(l.Tools), Prompts: sorted(l.Prompts), Templates: sorted(l.Templates)}
	if l.Instructions != "" {
		s.Instructions = rawjson.Quote(hide.Replace(l.Instructions))
	}
	return s
}

func sortByName(items []rawjson.Object) {
	slices.SortStableFunc(items, func(a, b rawjson.Object) int { return strings.Compare(a.Text("name"), b.Text("name")) })
}

// keepSpelling takes the old record of each tool that differs only in the order of its keys.
func (s *lockedServer) keepSpelling(old *lockedServer) {
	recorded := byName(old.Tools)
	for i, tool := range s.Tools {
		if then := recorded[tool.Text("name")]; sameRecord(then, tool) {
			s.Tools[i] = then
		}
	}
}

// Write replaces the file at path. The same tools always give the same bytes.
func (l *Lock) Write(path string) error {
	data, err := json.Marshal(lockFile{lockVersion, cmp.Or(l, &Lock{map[string]*lockedServer{}}).servers})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(formatted(data, jsontext.WithIndent("  ")), '\n'), 0o644)
}

// A LockChange is a tool that differs between two locks.
type LockChange struct {
	Server, Tool string
	// Old and New are the definitions, indented and with sorted keys, for comparing line
	// by line. Old is nil for a new tool, and New for one that is gone.
	Old, New json.RawMessage
}

func (l *Lock) changesFrom(old *Lock) []LockChange {
	byTool := map[[2]string]LockChange{}
	for i, lock := range []*Lock{cmp.Or(old, &Lock{}), l} {
		for name, server := range lock.servers {
			for _, tool := range server.Tools {
				key := [2]string{name, tool.Text("name")}
				change := byTool[key]
				change.Server, change.Tool = key[0], key[1]
				*[]*json.RawMessage{&change.Old, &change.New}[i] = formatted(tool.JSON(), jsontext.WithIndent("  "), jsontext.ReorderRawObjects(true))
				byTool[key] = change
			}
		}
	}
	maps.DeleteFunc(byTool, func(_ [2]string, c LockChange) bool { return bytes.Equal(c.Old, c.New) })
	return slices.SortedFunc(maps.Values(byTool), func(a, b LockChange) int {
		return cmp.Or(strings.Compare(a.Server, b.Server), strings.Compare(a.Tool, b.Tool))
	})
}

// server returns nil if there is no lock. A server that a lock lacks has no approved tools.
func (l *Lock) server(name string) *lockedServer {
	if l == nil {
		return nil
	}
	return cmp.Or(l.servers[name], &lockedServer{})
}

// startsLazily reports whether there is a tool whose call would start the server.
func (s *lockedServer) startsLazily() bool { return s != nil && len(s.Tools) > 0 }

func (s *lockedServer) listing(config *ServerConfig) *upstream.Listing {
	_, show := config.secrets().Reversible()
	restore := func(items []rawjson.Object) []rawjson.Object {
		items = slices.Clone(items)
		for i, item := range items {
			if slices.ContainsFunc(item, func(m rawjson.Member) bool { return bytes.Contains(m.Value, []byte("{{")) }) {
				items[i] = replaceIn(item, show)
			}
		}
		return items
	}
	return &upstream.Listing{
		Instructions: show.Replace(rawjson.Unquote(s.Instructions)), Capabilities: s.Capabilities,
		Tools: restore(s.Tools), Prompts: restore(s.Prompts), Templates: restore(s.Templates),
	}
}

func byName(items []rawjson.Object) map[string]rawjson.Object {
	named := make(map[string]rawjson.Object, len(items))
	for _, item := range items {
		named[item.Text("name")] = item
	}
	return named
}

// sameRecord reports whether two objects are equal, but for the order of keys and the spelling of strings.
func sameRecord(a, b rawjson.Object) bool {
	x, y, sorted := a.JSON(), b.JSON(), jsontext.ReorderRawObjects(true)
	return bytes.Equal(x, y) || bytes.Equal(formatted(x, sorted), formatted(y, sorted))
}

// formatted returns valid JSON with its strings spelled one way, and its numbers as they are.
func formatted(data []byte, opts ...jsontext.Options) json.RawMessage {
	out, _ := jsontext.AppendFormat(nil, data, append(opts, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))...)
	return out
}

// replaceIn applies r to each string of an object.
func replaceIn(o rawjson.Object, r *strings.Replacer) rawjson.Object {
	var out bytes.Buffer
	lenient := []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	in, enc := jsontext.NewDecoder(bytes.NewBuffer(o.JSON()), lenient...), jsontext.NewEncoder(&out, lenient...)
	for token, err := in.ReadToken(); err == nil; token, err = in.ReadToken() {
		if token.Kind() == '"' {
			token = jsontext.String(r.Replace(token.String()))
		}
		_ = enc.WriteToken(token) // it has just been read
	}
	o, _ = rawjson.ParseObject(out.Bytes())
	return o
}
