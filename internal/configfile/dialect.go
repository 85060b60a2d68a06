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
	Name     string // "" for toolmux's own files, and those that no client claims
	Settings bool   // the file holds the client's other settings too
	Seconds  bool   // timeout is in seconds
	BareVars bool   // $NAME is a variable
	Guessed  bool   // only the keys of its servers say that the file is this client's

	// Any one of these marks a file as this client's.
	paths      []string // part of its path, in lower case
	rootKeys   []string
	serverKeys []string

	// userFiles are the files that hold for every project. Each starts with a folder that [expandFolder] knows.
	userFiles []string
	// lift returns the file's root with its servers where other clients keep them.
	lift func(*File) rawjson.Object
	// runsShell is set for a client that fills in $(command).
	runsShell bool
}

const (
	ownFile       = "$config/toolmux/config.jsonc"
	editorStorage = "$config/Code/User/globalStorage/"
)

var dialects = []Dialect{
	{paths: []string{"/toolmux/config.jsonc"}, userFiles: []string{ownFile}},
	{
		Name: "Zed", Settings: true, Seconds: true, paths: []string{"zed/settings.json"}, rootKeys: []string{"context_servers"},
		userFiles: []string{"$xdg/zed/settings.json", "$config/Zed/settings.json"},
	},
	{
		Name: "Codex", Settings: true, paths: []string{"/.codex/config.toml"}, rootKeys: []string{"mcp_servers"},
		userFiles: []string{"$CODEX_HOME/config.toml", "~/.codex/config.toml"},
	},
	{
		Name: "opencode", Settings: true, paths: []string{"/opencode.json"}, rootKeys: []string{"$schema=https://opencode.ai/config.json"},
		userFiles: []string{"$xdg/opencode/opencode.json", "$xdg/opencode/opencode.jsonc"},
	},
	{Name: "Kilo", Settings: true, paths: []string{"/kilo.json"}, userFiles: []string{"$xdg/kilo/kilo.json", "$xdg/kilo/kilo.jsonc"}},
	{
		Name: "Kilo", Seconds: true, paths: []string{"/.kilocode/", "/kilocode.kilo-code/"},
		userFiles: []string{"~/.kilocode/cli/global/settings/mcp_settings.json", editorStorage + "kilocode.kilo-code/settings/mcp_settings.json"},
	},
	{
		Name: "Crush", Settings: true, Seconds: true, BareVars: true, runsShell: true, paths: []string{"/crush.json", "/.crush.json"},
		rootKeys: []string{"$schema=https://charm.land/crush.json"}, userFiles: []string{"$xdg/crush/crush.json"},
	},
	{
		Name: "Gemini CLI", Settings: true, BareVars: true, paths: []string{"/.gemini/settings.json", "/gemini-extension.json"},
		rootKeys: []string{"contextFileName", "selectedAuthType"}, userFiles: []string{"~/.gemini/settings.json"},
	},
	{Name: "Gemini CLI", BareVars: true, serverKeys: []string{"httpUrl", "trust", "includeTools", "excludeTools"}},
	{
		Name: "Cline", Seconds: true, paths: []string{"/cline_mcp_settings.json", "/.cline/"},
		serverKeys: []string{"autoApprove", "transportType", "type=streamableHttp", "transport={"},
		userFiles:  []string{"~/.cline/data/settings/cline_mcp_settings.json", editorStorage + "saoudrizwan.claude-dev/settings/cline_mcp_settings.json"},
	},
	{
		Name: "Roo", Seconds: true, paths: []string{"/.roo/", "/mcp_settings.json"}, serverKeys: []string{"alwaysAllow", "watchPaths"},
		userFiles: []string{editorStorage + "rooveterinaryinc.roo-cline/settings/mcp_settings.json"},
	},
	{
		Name: "Claude Code", Settings: true, lift: liftClaudeProject, paths: []string{"/.claude.json", "/.claude/settings"},
		rootKeys: []string{"numStartups", "hasCompletedOnboarding"}, userFiles: []string{"$CLAUDE_CONFIG_DIR/.claude.json", "~/.claude.json"},
	},
	{
		Name: "Claude Desktop", Settings: true, paths: []string{"/claude_desktop_config.json"},
		userFiles: []string{"$config/Claude/claude_desktop_config.json"},
	},
	{
		Name: "VS Code", Settings: true, paths: []string{"/.vscode/settings.json", "/user/settings.json"},
		userFiles: []string{"$config/Code/User/settings.json"},
	},
	{Name: "VS Code", paths: []string{"/.vscode/", "/user/mcp.json"}, userFiles: []string{"$config/Code/User/mcp.json"}},
	{Name: "Cursor", paths: []string{"/.cursor/"}, userFiles: []string{"~/.cursor/mcp.json"}},
	{Name: "Windsurf", paths: []string{"/windsurf/mcp_config.json"}, userFiles: []string{"~/.codeium/windsurf/mcp_config.json"}},
	{Name: "Kiro", Settings: true, paths: []string{"/.kiro/agents/"}, rootKeys: []string{"includeMcpJson"}},
	{Name: "Kiro", paths: []string{"/.kiro/"}, userFiles: []string{"~/.kiro/settings/mcp.json"}},
	{Name: "Amazon Q", paths: []string{"amazonq/mcp.json"}, userFiles: []string{"~/.aws/amazonq/mcp.json"}},
	{
		Name: "Amazon Q", Settings: true, paths: []string{"/.amazonq/", "/.aws/amazonq/"}, rootKeys: []string{"useLegacyMcpJson", "toolsSettings"},
		userFiles: []string{"~/.aws/amazonq/default.json"},
	},
	{
		Name: "Amp", Settings: true, paths: []string{"/amp/settings.json", "/.amp/settings.json"}, rootKeys: []string{"amp.mcpServers"},
		userFiles: []string{"$xdg/amp/settings.json", "$xdg/amp/settings.jsonc"},
	},
	{
		Name: "Copilot CLI", BareVars: true, paths: []string{"/.copilot/", "/.github/mcp.json"},
		userFiles: []string{"$COPILOT_HOME/mcp-config.json", "~/.copilot/mcp-config.json"},
	},
	{
		Name: "Continue", Settings: true, lift: liftContinue, paths: []string{"/.continue/config.", "/.continue/agents/"},
		rootKeys: []string{"schema=v1", "mcpServers=[{"}, userFiles: []string{"~/.continue/config.yaml"},
	},
	{
		Name: "Goose", Settings: true, Seconds: true, lift: liftGoose, paths: []string{"/goose/config.yaml", "/goose/config/config.yaml"},
		rootKeys:  []string{"GOOSE_PROVIDER", "GOOSE_MODEL", "extensions={{"},
		userFiles: []string{"$xdg/goose/config.yaml", "$config/Block/goose/config/config.yaml"},
	},
}

// recognize trusts a file's path over its root keys, and those over its servers' keys.
func recognize(path string, f *File) Dialect {
	path = strings.ToLower(filepath.ToSlash(path))
	for _, d := range dialects {
		if slices.ContainsFunc(d.paths, func(part string) bool { return strings.Contains(path, part) }) {
			return d
		}
	}
	for _, d := range dialects {
		if hasAny(f.Root, d.rootKeys) {
			return d
		}
	}
	servers, rooted := f.Servers()
	if !rooted {
		servers = f.Root
	}
	var serverKeys rawjson.Object
	for _, server := range servers {
		entry, _ := rawjson.ParseObject(server.Value)
		serverKeys = append(serverKeys, entry...)
	}
	for _, d := range dialects {
		if hasAny(serverKeys, d.serverKeys) {
			d.Guessed = true
			return d
		}
	}
	return Dialect{}
}

// hasAny reports whether o has one of keys. Each is a name, or name=text, or a name and a shape:
// { for an object, [{ for a list of named objects, and {{ for Goose's extensions.
func hasAny(o rawjson.Object, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		name, want, _ := strings.Cut(key, "=")
		value := o.Get(name)
		switch {
		case value == nil:
			return false
		case want == "{":
			return rawjson.IsObject(value)
		case want == "[{":
			return slices.ContainsFunc(rawjson.Objects(value), func(item rawjson.Object) bool { return item.Text("name") != "" || item.Text("uses") != "" })
		case want == "{{":
			return slices.ContainsFunc(o.Object(name), func(m rawjson.Member) bool { return hasAny(asObject(m.Value), []string{"cmd", "uri", "bundled"}) })
		}
		return want == "" || rawjson.Unquote(value) == want
	})
}

// asObject returns nil for a value that is no object.
func asObject(value []byte) rawjson.Object {
	o, _ := rawjson.ParseObject(value)
	return o
}
