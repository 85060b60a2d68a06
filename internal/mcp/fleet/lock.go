package fleet

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/atomicfile"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A Lock is the records of a lock file, by server. A nil Lock stands for no file.
type Lock map[string]*Record

const lockVersion = 1

type lockFile struct {
	Version int  `json:"version"`
	Servers Lock `json:"servers"`
}

// ReadLock reads a lock file. If there is none, the error matches [fs.ErrNotExist].
func ReadLock(path string) (Lock, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text := jsontext.Value(textfile.Decode(data))
	var file lockFile
	err = text.Compact(jsontext.AllowDuplicateNames(true))
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	switch {
	case file.Version > lockVersion:
		return nil, fmt.Errorf("lock file %s has version %d, which needs a newer toolmux", path, file.Version)
	case err == nil && file.Version != lockVersion:
		err = errors.New("it has no version")
	}
	if err != nil {
		return nil, fmt.Errorf("lock file %s is damaged; restore it, or delete it and run %s: %w", path, cmdline.Hint("lock"), err)
	}
	maps.DeleteFunc(file.Servers, func(_ string, s *Record) bool { return s == nil })
	nameless := func(item rawjson.Object) bool { return item.Text("name") == "" }
	for _, s := range file.Servers {
		s.Tools, s.Prompts = slices.DeleteFunc(s.Tools, nameless), slices.DeleteFunc(s.Prompts, nameless)
	}
	if file.Servers == nil { // "servers": null approves nothing
		return Lock{}, nil
	}
	return file.Servers, nil
}

// Write replaces the file at path. The same tools always give the same bytes.
func (l Lock) Write(path string) error {
	if l == nil {
		l = Lock{}
	}
	data, err := json.Marshal(lockFile{lockVersion, l})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(formatted(data, jsontext.WithIndent("  ")), '\n'), 0o644)
}

// For returns the record of a server, or nil if there is no lock. A server that a lock lacks has no approved tools.
func (l Lock) For(server string) *Record {
	if l == nil {
		return nil
	}
	return cmp.Or(l[server], &Record{})
}

// A Change is the root package's LockChange.
type Change struct {
	Server, Tool string
	Old, New     json.RawMessage
}

// ChangesFrom returns the tools that differ from those of an older lock, by server and name.
func (l Lock) ChangesFrom(old Lock) []Change {
	before, after := old.definitions(), l.definitions()
	var changes []Change
	for key, definition := range before {
		if !bytes.Equal(definition, after[key]) {
			changes = append(changes, Change{key[0], key[1], definition, after[key]})
		}
	}
	for key, definition := range after {
		if before[key] == nil {
			changes = append(changes, Change{key[0], key[1], nil, definition})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(strings.Compare(a.Server, b.Server), strings.Compare(a.Tool, b.Tool))
	})
	return changes
}

// definitions returns each tool, indented and with sorted keys, by its server and name.
func (l Lock) definitions() map[[2]string]json.RawMessage {
	all := map[[2]string]json.RawMessage{}
	for server, record := range l {
		for _, tool := range record.Tools {
			all[[2]string{server, tool.Text("name")}] = formatted(tool.JSON(), jsontext.WithIndent("  "), jsontext.ReorderRawObjects(true))
		}
	}
	return all
}
