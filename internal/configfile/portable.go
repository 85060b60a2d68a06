package configfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/jsonc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// Portable returns a server's entry so that it means the same in toolmux's own file, wherever
// that is. No variable is expanded and no file is read, so the entry holds no secret that this file does not.
//
// Of the keys that no client has it keeps ownKeys. It leaves out the tool filter and whether
// the server is on, since those also depend on the rest of the file.
func (f *File) Portable(server rawjson.Member, ownKeys []string) (rawjson.Object, error) {
	entry, err := f.Entry(server)
	if err != nil {
		return nil, err
	}
	var out rawjson.Object
	for _, m := range entry {
		if slices.Contains(narrowingKeys, m.Name) || spellings[Fold(m.Name)] == "" && m.Name != "timeout" && !slices.Contains(ownKeys, m.Name) {
			continue
		}
		value := mapStrings(m.Value, f.portableText)
		if m.Name == "type" { // Cline's spelling would have a file taken for Cline's
			value = mapStrings(value, func(kind string) string { return strings.Replace(Fold(kind), "streamablehttp", "http", 1) })
		}
		if before := out.Object(m.Name); before != nil && rawjson.IsObject(value) {
			value = slices.Concat(before, asObject(value)).JSON()
		}
		if string(value) != "{}" && string(value) != "[]" {
			out = out.With(m.Name, value)
		}
	}
	if path := out.Text("envFile"); path != "" {
		out = out.With("envFile", rawjson.Quote(pin(f.folder, path)))
	}
	project := "" // for a user's server, paths go on starting wherever it is run
	if out.Get("command") != nil && (!f.ForUser || slices.Contains(f.pinned, server.Name)) {
		project = f.Project
		out = out.With("cwd", rawjson.Quote(pin(project, cmp.Or(out.Text("cwd"), "."))))
	}
	sandbox, err := f.portableSandbox(entry, project)
	if sandbox != nil {
		out = out.With("sandbox", sandbox)
	}
	return out, err
}

// portableSandbox returns an entry's sandbox as one object whose paths start from project, or nil if it has none.
func (f *File) portableSandbox(entry rawjson.Object, project string) (json.RawMessage, error) {
	written := *f
	written.literal, written.Project = true, ""
	keys := slices.DeleteFunc(slices.Clone(entry), func(m rawjson.Member) bool { return m.Name != "sandbox" && m.Name != "sandboxEnabled" })
	s, err := written.Sandbox(keys, entry.Text("cwd"))
	if s == nil {
		return nil, err
	}
	with := func(o rawjson.Object, key string, paths []string) rawjson.Object {
		if len(paths) == 0 {
			return o
		}
		var list []json.RawMessage
		for _, path := range paths {
			list = append(list, rawjson.Quote(pin(project, f.portableText(path))))
		}
		return o.With(key, rawjson.Array(list...))
	}
	out := with(with(nil, "read", s.Read), "write", s.Write)
	if denied := with(with(nil, "denyRead", s.DenyRead), "denyWrite", s.DenyWrite); denied != nil {
		out = out.With("filesystem", denied.JSON())
	}
	if s.Network != nil {
		out = out.With("network", strconv.AppendBool(nil, *s.Network))
	}
	return out.JSON(), nil
}

// pin makes a path start from dir, unless it starts with something that is yet to be filled in.
func pin(dir, path string) string {
	if strings.IndexAny(path, "~${") == 0 {
		return path
	}
	return resolve(escape(dir), path)
}

func escape(text string) string { return strings.ReplaceAll(text, "${", "$${") }

// portableText rewrites the variables whose meaning depends on the file that they are in.
func (f *File) portableText(s string) string {
	return reference().ReplaceAllStringFunc(s, func(ref string) string {
		match := reference().FindStringSubmatch(ref)
		kind, name := match[1]+match[5], match[2]+match[3]+match[6]
		switch {
		case match[7] != "" && f.Dialect.BareVars:
			return "${" + match[7] + "}"
		case kind == "env":
			return "${" + name + "}"
		case kind == "file":
			return "${file:" + pin(f.folder, name) + "}"
		case kind == "input" && f.inputs[name] != "":
			return "${" + strings.ToUpper(shellName(name)) + ":-" + f.inputs[name] + "}"
		case kind == "" && name == "workspaceFolderBasename" && !f.ForUser:
			return escape(filepath.Base(f.Project))
		case kind == "" && slices.Contains(projectVariables, name) && !f.ForUser:
			return escape(f.Project)
		case match[4] != "":
			return "${" + name + f.portableText(match[4]) + "}"
		}
		return ref
	})
}

// AddServers returns the content of a JSON config with more servers in it. All else stays as it is, comments too.
func AddServers(data []byte, servers rawjson.Object) ([]byte, error) {
	f, err := Parse(data, "")
	if err != nil {
		return nil, err
	}
	text := []byte(textfile.Decode(data))
	plain := jsonc.ToJSON(text) // which has each value where text has it
	start := bytes.IndexByte(plain, '{')
	if !json.Valid(plain) {
		return nil, errors.New("servers can be added only to a JSON file")
	}
	into, indent := f.Root, "  "
	_, rooted := f.Servers()
	switch {
	case f.Root.Get("mcpServers") != nil:
		into, indent, start = f.Root.Object("mcpServers"), "    ", startOf(plain, "/mcpServers")
		if plain[start] != '{' {
			return nil, errors.New("mcpServers: must be an object")
		}
	case rooted || !slices.ContainsFunc(f.Root, func(m rawjson.Member) bool { return IsServer(m.Value) }):
		servers = rawjson.Object{{Name: "mcpServers", Value: servers.JSON()}}
	}
	var lines []string
	for _, m := range servers {
		value, err := jsontext.AppendFormat(nil, m.Value, jsontext.WithIndentPrefix(indent), jsontext.WithIndent("  "), jsontext.AllowDuplicateNames(true))
		if err != nil {
			return nil, err
		}
		lines = append(lines, fmt.Sprintf("\n%s%s: %s", indent, rawjson.Quote(m.Name), value))
	}
	added := strings.Join(lines, ",")
	if len(into) > 0 {
		added += ","
	} else if text[start+1] == '}' {
		added += "\n" + indent[2:]
	}
	added = textfile.WithLineEnd(added, textfile.LineEnd(string(text)))
	return textfile.FormatOf(data).Encode(string(text[:start+1]) + added + string(text[start+1:])), nil
}

// startOf returns the offset of the first token of a value that valid JSON is known to have.
func startOf(plain []byte, at jsontext.Pointer) int {
	dec := jsontext.NewDecoder(bytes.NewReader(plain), jsontext.AllowDuplicateNames(true))
	for dec.StackPointer() != at {
		if _, err := dec.ReadToken(); err != nil {
			break
		}
	}
	return len(plain) - len(bytes.TrimLeft(plain[dec.InputOffset():], ": \t\r\n"))
}
