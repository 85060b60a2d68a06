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
	"github.com/joho/godotenv"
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
	Project string   // the folder that relative paths start from; "" is the working directory
	Read    []string // the files that its values name, also those that could not be read

	// Matched counts the keys that Decode has found a field for, or nearly so.
	Matched int
	// SameForAll refuses the variables that differ by caller, while a section that can't have them is read.
	SameForAll bool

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
		f.Project = projectOf(abs)
	}
	return f, nil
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
	case start[0] != '{' && (ext == ".yaml" || ext == ".yml"):
		err = errors.New("a config is JSON or TOML, not YAML")
	case start[0] == '{' || ext == ".json" || ext == ".jsonc":
		f.Root, err = parseJSON(plain, text)
	default:
		f.Root, err = parseTOML(text)
	}
	if err != nil {
		return nil, err
	}
	f.Dialect, f.inputs = recognize(path, f), inputDefaults(f.Root)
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

// EnvFile reads a file of NAME=value lines. A $ in a value stays as it is.
func (f *File) EnvFile(path string) (map[string]string, error) {
	text, err := f.readText(path)
	if err != nil {
		return nil, err
	}
	env, err := godotenv.Unmarshal(strings.ReplaceAll(text, "$", "\x00"))
	if _, nameless := env[""]; err != nil || nameless { // its errors quote the file's secrets
		return nil, fmt.Errorf("%s has a line that is not NAME=value", path)
	}
	for name, value := range env {
		env[name] = strings.ReplaceAll(value, "\x00", "$")
	}
	return env, nil
}
