package configfile

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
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
		value := rawjson.MapStrings(m.Value, f.portableText)
		if m.Name == "type" { // Cline's spelling would have a file taken for Cline's
			value = rawjson.MapStrings(value, func(kind string) string { return strings.Replace(Fold(kind), "streamablehttp", "http", 1) })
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
