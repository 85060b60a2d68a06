package configfile

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Dialect is what sets one client's files apart. Spellings of keys and of braced
// variables are not here: each is accepted in every file.
type Dialect struct {
	Name     string
	Settings bool // the file holds the client's other settings too
	Seconds  bool // timeout is in seconds
	BareVars bool // $NAME is a variable

	// Any one of these marks a file as this client's.
	paths      []string // part of its path, in lower case
	rootKeys   []string
	serverKeys []string
}

var dialects = []Dialect{
	{Name: "Zed", Settings: true, Seconds: true, paths: []string{"zed/settings.json"}, rootKeys: []string{"context_servers"}},
	{Name: "Codex", Settings: true, paths: []string{"/.codex/config.toml"}, rootKeys: []string{"mcp_servers"}},
	{Name: "opencode", Settings: true, paths: []string{"/opencode.json"}, rootKeys: []string{"$schema=https://opencode.ai/config.json"}},
	{
		Name: "Gemini CLI", Settings: true, BareVars: true, paths: []string{"/.gemini/settings.json", "/gemini-extension.json"},
		rootKeys: []string{"contextFileName", "selectedAuthType"},
	},
	{Name: "Gemini CLI", BareVars: true, serverKeys: []string{"httpUrl", "trust", "includeTools", "excludeTools"}},
	{
		Name: "Cline", Seconds: true, paths: []string{"/cline_mcp_settings.json", "/.cline/"},
		serverKeys: []string{"autoApprove", "transportType", "type=streamableHttp", "transport={"},
	},
	{Name: "Roo", Seconds: true, paths: []string{"/.roo/", "/mcp_settings.json"}, serverKeys: []string{"alwaysAllow", "watchPaths"}},
	{Name: "Claude", Settings: true, paths: []string{"/claude_desktop_config.json", "/.claude.json", "/.claude/settings"}},
	{Name: "VS Code", Settings: true, paths: []string{"/.vscode/settings.json", "/user/settings.json"}},
	{Name: "VS Code", paths: []string{"/.vscode/"}},
	{Name: "Cursor", paths: []string{"/.cursor/"}},
	{Name: "Windsurf", paths: []string{"/windsurf/mcp_config.json"}},
	{Name: "Kiro", paths: []string{"/.kiro/"}},
}

// ServerKeys are the root keys that hold servers.
var ServerKeys = []string{"mcpServers", "servers", "mcp", "context_servers", "mcp_servers"}

// clientFolders sit in the project that their files describe.
var clientFolders = []string{".vscode", ".cursor", ".gemini", ".roo", ".zed", ".codex", ".opencode", ".claude", ".cline", ".windsurf", ".toolmux"}

func projectOf(path string) string {
	dir := filepath.Dir(path)
	if slices.Contains(clientFolders, filepath.Base(dir)) {
		return filepath.Dir(dir)
	}
	return dir
}

// recognize trusts a file's path over its root keys, and those over its servers' keys.
func recognize(path string, f *File) Dialect {
	path = strings.ToLower(filepath.ToSlash(path))
	servers, rooted := f.Servers()
	if !rooted {
		servers = f.Root
	}
	var serverKeys rawjson.Object
	for _, server := range servers {
		entry, _ := rawjson.ParseObject(server.Value)
		serverKeys = append(serverKeys, entry...)
	}
	for _, matches := range []func(Dialect) bool{
		func(d Dialect) bool {
			return slices.ContainsFunc(d.paths, func(part string) bool { return strings.Contains(path, part) })
		},
		func(d Dialect) bool { return hasAny(f.Root, d.rootKeys) },
		func(d Dialect) bool { return hasAny(serverKeys, d.serverKeys) },
	} {
		if i := slices.IndexFunc(dialects, matches); i >= 0 {
			return dialects[i]
		}
	}
	return Dialect{}
}

// hasAny reports whether o has one of keys: each a name, name=text, or name={ for an object.
func hasAny(o rawjson.Object, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		name, text, _ := strings.Cut(key, "=")
		return slices.ContainsFunc(o, func(m rawjson.Member) bool {
			return m.Name == name && (text == "" || rawjson.Unquote(m.Value) == text || text == "{" && rawjson.IsObject(m.Value))
		})
	})
}

// HoldsServers reports whether m is one of the [ServerKeys], and not a server of that name.
func HoldsServers(m rawjson.Member) bool {
	return slices.Contains(ServerKeys, m.Name) && !IsServer(m.Value)
}

// Servers returns the entries under the [ServerKeys], and whether the file has such a key.
func (f *File) Servers() (entries rawjson.Object, rooted bool) {
	for _, m := range f.Root {
		if !HoldsServers(m) {
			continue
		}
		rooted = true
		o, _ := rawjson.ParseObject(m.Value)
		if m.Name == "mcp" { // VS Code and opencode nest servers in it, and Gemini keeps settings there
			if nested := o.Get("servers"); rawjson.IsObject(nested) && !IsServer(nested) {
				o = o.Object("servers")
			} else {
				o = o.Drop(func(m rawjson.Member) bool { return !rawjson.IsObject(m.Value) })
			}
		}
		entries = append(entries, o...)
	}
	return entries, rooted
}

// IsServer reports whether value says how to reach a server.
func IsServer(value []byte) bool {
	o, _ := rawjson.ParseObject(value)
	if o.Object("transport").Text("type") != "" {
		return true
	}
	return slices.ContainsFunc([]string{"command", "url", "serverUrl", "httpUrl"}, func(key string) bool {
		return o.Get(key) != nil && !rawjson.IsObject(o.Get(key))
	})
}

// Fold returns a key without its letter case and its separators.
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

// Near returns the first of known that key could be a typo for, or "".
func Near(key string, known []string) string {
	key = Fold(key)
	for _, name := range known {
		a, b := key, Fold(name)
		short := min(len(a), len(b)) < 3 || max(len(a), len(b)) < 4
		for a != "" && b != "" && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
			a, b = a[:len(a)-1], b[:len(b)-1]
		}
		swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
		if a == b || !short && (swapped || len(a) <= 1 && len(b) <= 1) {
			return name
		}
	}
	return ""
}
