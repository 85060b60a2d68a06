package repair

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// The revisions that brought new kinds of content. A client fails on a kind that it does
// not know, whereas it passes over an unknown field.
const (
	audioSince = "2025-03-26"
	linksSince = "2025-06-18" // and structured content
)

// blockFor returns the rule for a content block that goes to a revision before [linksSince].
func blockFor(revision string) rule {
	return func(block json.RawMessage) json.RawMessage {
		o, _ := rawjson.ParseObject(block)
		switch kind := o.Text("type"); {
		case kind == "resource_link":
			lines := slices.DeleteFunc([]string{o.Text("name"), o.Text("uri"), o.Text("description")}, func(line string) bool { return line == "" })
			return wire.Content{Text: strings.Join(lines, "\n")}.Encode()
		case kind == "audio" && revision < audioSince:
			resource := rawjson.Object{{Name: "uri", Value: rawjson.Quote("toolmux:audio")}}.With("mimeType", o.Get("mimeType")).With("blob", o.Get("data"))
			return o.Without("data", "mimeType").With("type", rawjson.Quote("resource")).With("resource", resource.JSON()).JSON()
		}
		return block
	}
}

// singleBlockMessages returns the messages of a sampling request for a revision in which each has one block.
func singleBlockMessages(messages json.RawMessage, revision string) json.RawMessage {
	items, err := rawjson.ParseArray(messages)
	if err != nil {
		return messages
	}
	var split []json.RawMessage
	for _, item := range items {
		message, _ := rawjson.ParseObject(item)
		blocks, err := rawjson.ParseArray(message.Get("content"))
		if err != nil {
			blocks = []json.RawMessage{message.Get("content")}
		}
		for _, block := range blocks {
			if o, _ := rawjson.ParseObject(block); o.Text("type") == "audio" && revision < audioSince {
				block = wire.Content{Text: "(audio, which this client can't take)"}.Encode()
			}
			split = append(split, message.With("content", block).JSON())
			// Whatever else the message has goes with its first block alone.
			message = rawjson.Object{}.With("role", oneOf("user", "assistant")(message.Get("role")))
		}
	}
	return rawjson.Array(split...)
}

// inputRequests is the rule for the questions in a new-era result.
var inputRequests = record(editing(func(request rawjson.Object) (rawjson.Object, bool) {
	params := request.Object("params")
	if request.Text("method") != wire.Elicit || params.Get("elicitationId") == nil {
		return request, false
	}
	return request.With("params", params.Without("elicitationId").JSON()), true
}))

// elicitationFor returns the params of an elicitation for a revision of the old era.
func elicitationFor(params rawjson.Object, revision string) rawjson.Object {
	switch {
	case params.Text("mode") == "url" && params.Text("elicitationId") == "": // the new era has none, and the old requires it
		sum := sha256.Sum256(params.Get("url"))
		return params.With("elicitationId", rawjson.Quote(hex.EncodeToString(sum[:8])))
	case params.Text("mode") != "url" && revision < wire.OldVersion:
		params, _ = shape{"requestedSchema": editing(olderForm)}.apply(params.Without("mode"))
	}
	return params
}

// olderForm returns a form for 2025-06-18, which writes titled choices in another way and has no
// multiple choice. An optional one is left out, so that the rest can be asked.
func olderForm(form rawjson.Object) (rawjson.Object, bool) {
	var required []string
	_ = json.Unmarshal(form.Get("required"), &required) // it is optional
	slices.Sort(required)
	fields, changed := edit(form.Object("properties"), func(m rawjson.Member) json.RawMessage {
		field, _ := rawjson.ParseObject(m.Value)
		choices := rawjson.Objects(field.Get("oneOf"))
		_, isRequired := slices.BinarySearch(required, m.Name)
		switch {
		case field.Text("type") == "array" && !isRequired:
			return nil
		case len(choices) == 0:
			return m.Value
		}
		var values, titles []json.RawMessage
		for _, o := range choices {
			values, titles = append(values, rawjson.Quote(o.Text("const"))), append(titles, rawjson.Quote(o.Text("title")))
		}
		return field.Without("oneOf").With("enum", rawjson.Array(values...)).With("enumNames", rawjson.Array(titles...)).JSON()
	})
	return form.With("properties", fields.JSON()), changed
}
