// Package configfile reads config files: their syntax, the dialects of MCP clients,
// their variables, and their sections as tagged structs.
package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/jsonc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const maxSize = 16 << 20

var errTooLarge = fmt.Errorf("the file is larger than the limit of %d MiB", maxSize>>20)

// A File is one parsed config file.
type File struct {
	Root    rawjson.Object
	Dialect Dialect
	Project string   // where its servers run; "" is the working directory
	ForUser bool     // it holds for every project, so Project is the working directory
	Read    []string // the files that its values name, also those that could not be read

	// Warnings says what was passed over, or read in a way that may not have been meant.
	Warnings []string

	// Matched counts the keys that Decode has found a field for, or nearly so.
	Matched int
	// SameForAll refuses the variables that differ by caller, while a section that can't have them is read.
	SameForAll bool

	folder  string            // the file's own place, which is Project unless the file is ForUser
	base    string            // where relative paths start: folder, and from [File.BeginServers] on, Project
	pinned  []string          // the servers of a user's file that are for this project alone
	inputs  map[string]string // the defaults of VS Code's inputs
	literal bool              // Decode takes strings as they are
}

// Open reads and parses the file at path.
func Open(path string) (*File, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	f, err := Parse(data, abs)
	if _, placed := errors.AsType[*syntaxError](err); placed {
		return nil, fmt.Errorf("%s:%w", path, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if info, err := os.Stat(abs); err == nil && info.Mode().IsRegular() { // a pipe has no project
		f.folder = folderOf(abs)
		f.Project, f.base = f.folder, f.folder
	}
	if f.ForUser {
		f.Project, _ = os.Getwd()
	}
	return f, nil
}

// BeginServers makes relative paths start from where the file's servers run.
func (f *File) BeginServers() { f.base = f.Project }

func (f *File) warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

// Parse parses a file's content. The path, which may be empty, only hints at its dialect.
func Parse(data []byte, path string) (*File, error) {
	if len(data) > maxSize {
		return nil, errTooLarge
	}
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	plain, ext := jsonc.ToJSON(text), strings.ToLower(filepath.Ext(path))
	f := &File{}
	switch start := bytes.TrimSpace(plain); {
	case len(start) == 0:
		err = errors.New("the file is empty")
	case ext == ".yaml" || ext == ".yml":
		f.Root, err = parseYAML(text)
	case start[0] == '{' || ext == ".json" || ext == ".jsonc":
		f.Root, err = parseJSON(plain, text)
	case ext != ".toml" && startsAsYAML.Match(text):
		f.Root, err = parseYAML(text)
	default:
		f.Root, err = parseTOML(text)
	}
	if err != nil {
		return nil, err
	}
	f.Dialect, f.ForUser = userDialect(path)
	if !f.ForUser {
		f.Dialect, f.ForUser = recognize(path, f), path != "" && inClientsHome(path)
	}
	if f.Dialect.lift != nil {
		f.Root = f.Dialect.lift(f)
	}
	f.inputs = inputDefaults(f.Root)
	f.warnOfUnread("", f.Root, 0)
	return f, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if len(data) > maxSize {
		return nil, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	return data, err
}

func decodeText(data []byte) ([]byte, error) {
	text := []byte(textfile.Decode(data))
	if !bytes.Contains(text, []byte("\n")) { // lines that end in CR alone would make one comment of the whole file
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return nil, syntaxErrorAt(text, i, errors.New("this is not UTF-8 text; save the file as UTF-8"))
		}
		i += size
	}
	return text, nil
}

type syntaxError struct {
	line, column int
	err          error
}

func (e *syntaxError) Error() string {
	return fmt.Sprintf("%d:%d: %v", e.line, e.column, e.err)
}

func syntaxErrorAt(text []byte, offset int, err error) error {
	before := text[:min(offset, len(text))]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return &syntaxError{1 + bytes.Count(before, []byte("\n")), 1 + utf8.RuneCount(line), err}
}

// parseJSON parses plain, which is text with its comments and trailing commas blanked.
func parseJSON(plain, text []byte) (rawjson.Object, error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(plain), jsontext.AllowDuplicateNames(true))
	value, err := dec.ReadValue()
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, syntaxErrorAt(text, int(e.ByteOffset), e.Err)
	}
	if rest := bytes.TrimLeft(plain[dec.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return nil, syntaxErrorAt(text, len(plain)-len(rest), errors.New("there is text after the end of the config"))
	}
	if value.Kind() != '{' {
		return nil, errors.New("the config must be a JSON object")
	}
	return rawjson.ParseObject(plain)
}

func parseTOML(text []byte) (rawjson.Object, error) {
	var tables map[string]any
	if err := toml.Unmarshal(text, &tables); err != nil {
		if e, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := e.Position()
			return nil, &syntaxError{line, column, err}
		}
		return nil, err
	}
	var root rawjson.Object
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		value, err := json.Marshal(tables[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		root = append(root, rawjson.Member{Name: name, Value: value})
	}
	return root, nil
}

// readText reads a file that a value names.
func (f *File) readText(path string) (string, error) {
	f.Read = append(f.Read, path)
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	data, err = decodeText(data)
	if err != nil {
		return "", fmt.Errorf("%s:%w", path, err)
	}
	return string(data), nil
}
