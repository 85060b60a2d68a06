package wire

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// The extensions that toolmux carries.
const (
	Apps   = "io.modelcontextprotocol/ui"
	Tasks  = "io.modelcontextprotocol/tasks"
	Skills = "io.modelcontextprotocol/skills"
)

// AppSettings is what a client declares for [Apps]: the kinds of page that it can show.
const AppSettings = `{"mimeTypes":["text/html;profile=mcp-app"]}`

// RelatedTask is the key in _meta by which an old-era message names its task.
const RelatedTask = "io.modelcontextprotocol/related-task"

// HasExtension reports whether capabilities, of a client or a server, declare an extension.
func HasExtension(capabilities json.RawMessage, name string) bool {
	if !bytes.Contains(capabilities, []byte(`"extensions"`)) {
		return false
	}
	all, _ := rawjson.ParseObject(capabilities)
	return rawjson.IsObject(all.Object("extensions").Get(name))
}

// WithExtension returns capabilities that declare an extension, with these settings unless they did already.
func WithExtension(capabilities json.RawMessage, name, settings string) json.RawMessage {
	if HasExtension(capabilities, name) {
		return capabilities
	}
	all, _ := rawjson.ParseObject(capabilities)
	return all.With("extensions", all.Object("extensions").With(name, json.RawMessage(settings)).JSON()).JSON()
}

// The keys of a tool's _meta that name its page: the present one, inside "ui", and the former.
const (
	pageKey    = "resourceUri"
	oldPageKey = "ui/resourceUri"
)

// PageOf returns the URI of the app page that a tool's _meta names, or "".
func PageOf(meta rawjson.Object) string {
	if uri := meta.Object("ui").Text(pageKey); uri != "" {
		return uri
	}
	return meta.Text(oldPageKey)
}

// WithPage returns a tool's _meta with another URI for its page.
func WithPage(meta rawjson.Object, uri string) rawjson.Object {
	if ui := meta.Object("ui"); ui.Get(pageKey) != nil {
		meta = meta.With("ui", ui.With(pageKey, rawjson.Quote(uri)).JSON())
	}
	if meta.Get(oldPageKey) != nil {
		meta = meta.With(oldPageKey, rawjson.Quote(uri))
	}
	return meta
}

// VisibleTo reports whether a tool with this _meta is for "model" or for "app". By default it is for both.
func VisibleTo(meta json.RawMessage, who string) bool {
	if !bytes.Contains(meta, []byte(`"visibility"`)) {
		return true
	}
	o, _ := rawjson.ParseObject(meta)
	list, err := rawjson.ParseArray(o.Object("ui").Get("visibility"))
	return err != nil || slices.ContainsFunc(list, func(item json.RawMessage) bool { return rawjson.Unquote(item) == who })
}
