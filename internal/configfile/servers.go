package configfile

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// ServerKeys are the root keys that hold servers.
var ServerKeys = []string{"mcpServers", "servers", "mcp", "context_servers", "mcp_servers", "amp.mcpServers", "mcp.servers"}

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

// warnOfUnread reports servers that are kept where no known client keeps them.
func (f *File) warnOfUnread(at string, o rawjson.Object, depth int) {
	for _, m := range o {
		key, inner := Fold(m.Name), asObject(m.Value)
		switch {
		case depth == 0 && slices.Contains(ServerKeys, m.Name), IsServer(m.Value):
		case (strings.Contains(key, "mcp") || strings.Contains(key, "modelcontextprotocol")) && listsServers(m.Value):
			f.warn("%q seems to hold servers, but is not a key that toolmux reads", at+m.Name)
		case depth < 3:
			f.warnOfUnread(at+m.Name+".", inner, depth+1)
		}
	}
}

func listsServers(value json.RawMessage) bool {
	o := asObject(value)
	items, _ := rawjson.ParseArray(value)
	for _, m := range slices.Concat(o, o.Object("servers")) {
		items = append(items, m.Value)
	}
	return slices.ContainsFunc(items, func(item json.RawMessage) bool { return IsServer(item) })
}
