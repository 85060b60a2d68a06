package gateway

import (
	"encoding/json"
	"iter"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/repair"
)

// readable yields the entries of a list as clients can read them, and logs those that it leaves out.
func (g *Gateway) readable(list repair.List, entries iter.Seq[rawjson.Object]) iter.Seq[rawjson.Object] {
	return func(yield func(rawjson.Object) bool) {
		for entry := range entries {
			repaired, err := list.Entry(entry)
			if err != nil {
				g.opts.Log.Warn("leaving out a "+list.Item+" that would make clients reject the list", "name", entry.Text("name"), "error", err)
			} else if !yield(repaired) {
				return
			}
		}
	}
}

func (g *Gateway) readableSlice(list repair.List, entries []rawjson.Object) []rawjson.Object {
	return slices.Collect(g.readable(list, slices.Values(entries)))
}

// encodeList returns MCP's array of the entries that clients can read.
func (g *Gateway) encodeList(list repair.List, entries iter.Seq[rawjson.Object]) json.RawMessage {
	text := []byte{'['}
	for entry := range g.readable(list, entries) {
		if len(text) > 1 {
			text = append(text, ',')
		}
		text = entry.Append(text)
	}
	return append(text, ']')
}

// promptObjects yields MCP's prompt objects, under their exposed names.
func (v *view) promptObjects(yield func(rawjson.Object) bool) {
	for _, p := range v.contents().Prompts {
		if !yield(p.Definition.With("name", rawjson.Quote(p.Name))) {
			return
		}
	}
}
