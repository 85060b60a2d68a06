package configfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Server is the part of an entry that clients write in many ways: how the server is
// reached, and what is turned off. Its fields are those of the root package's ServerConfig.
type Server struct {
	Command, Dir  string
	Args          []string
	Env           map[string]string
	InheritEnv    []string
	InheritAllEnv bool
	Sandbox       *Sandbox

	URL     string
	Headers map[string]string
	SSE     bool

	Disabled bool
	Tools    map[string]bool
	Err      error // the entry's first fault
}

// A serverReader reads one server, once [File.Entry] has put it in toolmux's spelling.
type serverReader struct {
	Server
	file    *File
	kind    string // its "type"
	filter  Filter
	envFile string
	sandbox rawjson.Object // the keys that speak of it
	unset   []string       // the variables that are null in env
}

// Server reads a server's entry. It hands each of otherKeys, in toolmux's spelling, to readOther.
func (f *File) Server(policy *Policy, m rawjson.Member, otherKeys []string, readOther func(rawjson.Member) error) Server {
	r := &serverReader{file: f}
	r.Dir, r.Disabled = f.Project, policy.Disables(m)
	warnings := f.Warnings
	entry, err := f.Entry(m)
	r.Err = err
	for _, member := range entry {
		if slices.Contains(otherKeys, member.Name) {
			r.Err = cmp.Or(r.Err, readOther(member))
		} else {
			r.read(member, otherKeys)
		}
	}
	policy.Narrow(m.Name, &r.filter)
	r.Tools = r.filter.Map()
	if r.Disabled {
		r.Err, f.Warnings = nil, warnings
		return r.Server
	}
	r.fail("envFile", r.readEnvFile())
	r.Sandbox, err = f.Sandbox(r.sandbox, r.Dir)
	r.Err = cmp.Or(r.Err, err, r.settle())
	return r.Server
}

func (r *serverReader) fail(key string, err error) {
	if err != nil && r.Err == nil {
		r.Err = fmt.Errorf("%s: %w", key, err)
	}
}

// guardedKeys are, with the other keys of [File.Server], those whose misspelling is an error.
// Other unknown keys are some client's own.
var guardedKeys = []string{
	"command", "args", "env", "environment", "envFile", "inheritEnv", "headers", "enabled", "disabled",
	"tools", "includeTools", "excludeTools", "enabledTools", "disabledTools", "sandbox", "sandboxEnabled",
}

func (r *serverReader) read(m rawjson.Member, otherKeys []string) {
	switch m.Name {
	case "type":
		r.kind = Fold(decodeAs[string](r, m, "literal"))
	case "command":
		r.readCommand(m)
	case "args":
		r.Args = append(r.Args, r.words(m)...)
	case "cwd":
		r.Dir = cmp.Or(decodeAs[string](r, m, "path"), r.Dir)
	case "env":
		r.readPairs(m, &r.Env, r.file.ExpandPath)
	case "envFile":
		r.envFile = decodeAs[string](r, m, "file")
	case "sandbox", "sandboxEnabled":
		r.sandbox = append(r.sandbox, m)
	case "inheritEnv":
		r.readInherited(m)
	case "url":
		r.URL = decodeAs[string](r, m, "")
	case "headers":
		r.readPairs(m, &r.Headers, r.file.Expand)
	case "envHttpHeaders": // Codex leaves out a header whose variable is not set
		for header, name := range decodeAs[map[string]string](r, m, "literal") {
			if value := os.Getenv(name); value != "" {
				setPair(&r.Headers, header, value)
			}
		}
	case "enabled", "disabled":
		if on := decodeAs[*bool](r, m, ""); on != nil && *on == (m.Name == "disabled") {
			r.Disabled = true
		}
	case "tools":
		r.readTools(m)
	case "includeTools":
		r.filter.Allow(decodeAs[[]string](r, m, "literal"))
	case "excludeTools":
		r.filter.Deny(decodeAs[[]string](r, m, "literal")...)
	default:
		key, near := Fold(m.Name), Near(m.Name, slices.Concat(guardedKeys, otherKeys))
		if near != "" && near != "oauth" && !IsRemark(m.Name) { // "auth" and the like are other clients' own
			r.Err = cmp.Or(r.Err, Mistyped(m.Name, near))
		} else if strings.HasSuffix(key, "tools") && !strings.Contains(key, "approve") && m.Value[0] == '[' {
			r.fail(m.Name, errors.New(`this looks like a tool filter that toolmux does not know; write it as "tools"`))
		}
	}
}

func decodeAs[T any](r *serverReader, m rawjson.Member, tag string) (value T) {
	r.Err = cmp.Or(r.Err, r.file.Decode(m.Name, m.Value, &value, tag))
	return value
}

// text reads a string, or the number or boolean that some files have in its place.
func (r *serverReader) text(key string, value json.RawMessage, expand func(string) (string, error)) string {
	if strings.ContainsRune("[{n", rune(value[0])) {
		r.fail(key, errors.New("must be a string"))
	}
	if value[0] != '"' {
		return string(value)
	}
	text, err := expand(rawjson.Unquote(value))
	r.fail(key, err)
	return text
}

func (r *serverReader) words(m rawjson.Member) (words []string) {
	for i, item := range decodeAs[[]json.RawMessage](r, m, "") {
		words = append(words, r.text(fmt.Sprintf("%s[%d]", m.Name, i), item, r.file.ExpandPath))
	}
	return words
}

func (r *serverReader) readCommand(m rawjson.Member) {
	// Cursor takes a whole command line. A path may hold spaces, so only a plain name is cut from what follows it.
	line := rawjson.Unquote(m.Value)
	if words := strings.Fields(line); len(words) > 1 && !strings.ContainsAny(words[0], `/\${`) && !strings.ContainsAny(line, `"'`) {
		m.Value, _ = json.Marshal(words)
	} else if m.Value[0] != '[' {
		r.Command = decodeAs[string](r, m, "file")
		return
	}
	if words := r.words(m); len(words) > 0 {
		r.Command, r.Args = words[0], slices.Concat(words[1:], r.Args)
	}
}

func (r *serverReader) readPairs(m rawjson.Member, dst *map[string]string, expand func(string) (string, error)) {
	pairs, err := rawjson.ParseObject(m.Value)
	if err != nil {
		r.fail(m.Name, errors.New("must be an object"))
	}
	for _, pair := range pairs {
		if !rawjson.IsNull(pair.Value) {
			setPair(dst, strings.Clone(pair.Name), r.text(m.Name+"."+pair.Name, pair.Value, expand))
		} else if dst == &r.Env {
			r.unset = append(r.unset, pair.Name)
		}
	}
}

func setPair(dst *map[string]string, name, value string) {
	if *dst == nil {
		*dst = map[string]string{}
	}
	(*dst)[name] = value
}

func (r *serverReader) readInherited(m rawjson.Member) {
	if m.Value[0] == 't' || m.Value[0] == 'f' {
		r.InheritAllEnv = m.Value[0] == 't'
		return
	}
	for _, item := range decodeAs[[]json.RawMessage](r, m, "") {
		if o, _ := rawjson.ParseObject(item); o != nil { // Codex's long form
			item = o.Get("name")
		}
		r.InheritEnv = append(r.InheritEnv, decodeAs[string](r, rawjson.Member{Name: m.Name, Value: item}, "literal"))
	}
}

func (r *serverReader) readEnvFile() error {
	if r.envFile == "" {
		return nil
	}
	env, err := r.file.EnvFile(r.envFile)
	if err != nil {
		return err
	}
	for _, name := range r.unset {
		delete(env, name)
	}
	maps.Copy(env, r.Env)
	r.Env = env
	return nil
}

func (r *serverReader) readTools(m rawjson.Member) {
	if m.Value[0] == '[' {
		r.filter.Allow(decodeAs[[]string](r, m, "literal"))
		return
	}
	var allowed []string
	for name, value := range decodeAs[map[string]json.RawMessage](r, m, "") {
		// Codex keeps a table of settings for each tool here.
		switch settings, _ := rawjson.ParseObject(value); {
		case string(value) == "true":
			allowed = append(allowed, name)
		case string(value) == "false" || string(settings.Get("enabled")) == "false" || settings.True("disabled"):
			r.filter.Deny(name)
		case settings == nil:
			r.fail("tools", errors.New("each value must be true or false"))
		}
	}
	if allowed != nil {
		r.filter.Allow(allowed)
	}
}

// settle picks the transport, and checks that the entry has what that needs.
func (r *serverReader) settle() error {
	r.Command, r.URL = strings.TrimSpace(r.Command), strings.TrimSpace(r.URL)
	remote := r.URL != ""
	switch r.kind {
	case "stdio", "local":
		remote = false
	case "remote", "http", "streamablehttp", "streamable", "sse":
		remote, r.SSE = true, r.kind == "sse"
	case "":
		if remote && r.Command != "" {
			return errors.New(`it has both "command" and "url"; remove one, or say which with "type"`)
		}
		if !remote && r.Command == "" {
			return errors.New(`it needs a "command" or a "url"`)
		}
	default:
		return fmt.Errorf(`the type %q is not supported; use "stdio", "http" or "sse"`, r.kind)
	}
	if remote {
		r.Command, r.Args, r.Dir = "", nil, ""
		if _, err := httpx.ParseURL(r.URL); err != nil {
			return errors.New(`a remote server needs a "url" that starts with http:// or https://`)
		}
		return nil
	}
	r.URL = ""
	if r.Command == "" {
		return errors.New(`a local server needs a "command"`)
	}
	if filepath.IsAbs(r.Dir) && !filepath.IsAbs(r.Command) && filepath.Base(r.Command) != r.Command {
		r.Command = filepath.Join(r.Dir, r.Command)
	}
	return nil
}
