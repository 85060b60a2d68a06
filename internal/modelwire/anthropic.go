package modelwire

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// anthropic is Anthropic's Messages API.
type anthropic struct{}

func (anthropic) api(config *Config, _ string) api {
	return api{
		baseURL: "https://api.anthropic.com", path: "v1/messages", list: "messages",
		members: members("max_tokens", positive(cmp.Or(config.MaxTokens, 16384))),
		header: func(key string) map[string]string {
			return map[string]string{"X-Api-Key": key, "Anthropic-Version": "2023-06-01"}
		},
	}
}

func (anthropic) system(text string) (rawjson.Object, json.RawMessage) {
	return members("system", anthropicBlocks(text, nil)), nil
}

func (anthropic) toolChoice(choice string) json.RawMessage {
	switch choice {
	case ChoiceNone:
		return object("type", "none")
	case ChoiceRequired:
		return object("type", "any")
	}
	return object("type", "tool", "name", choice)
}

func (anthropic) User(text string, images [][]byte) json.RawMessage {
	return anthropicMessage("user", anthropicBlocks(text, images))
}

// anthropicMessage gives no message for no content, which the API refuses.
func anthropicMessage(role string, content json.RawMessage) json.RawMessage {
	if len(elements(content)) == 0 {
		return rawjson.Array()
	}
	return rawjson.Array(object("role", role, "content", content))
}

// anthropicBlocks returns a list of blocks, or nil for none. The API refuses blank text.
func anthropicBlocks(text string, images [][]byte, more ...json.RawMessage) json.RawMessage {
	var blocks []json.RawMessage
	if strings.TrimSpace(text) != "" {
		blocks = append(blocks, object("type", "text", "text", text))
	}
	for _, image := range images {
		blocks = append(blocks, object("type", "image", "source", object("type", "base64", "media_type", http.DetectContentType(image), "data", quoteBase64("", image))))
	}
	blocks = append(blocks, more...)
	if len(blocks) == 0 {
		return nil
	}
	return rawjson.Array(blocks...)
}

func (anthropic) Assistant(text string, calls []Call) json.RawMessage {
	var uses []json.RawMessage
	for _, c := range calls {
		uses = append(uses, object("type", "tool_use", "id", c.ID, "name", c.Name, "input", sendable(c.Args)))
	}
	return anthropicMessage("assistant", anthropicBlocks(text, nil, uses...))
}

func (anthropic) Results(results []Result) json.RawMessage {
	blocks := make([]json.RawMessage, len(results))
	for i, r := range results {
		var isError json.RawMessage
		if r.IsError { // which must have content
			isError, r.Text = json.RawMessage("true"), cmp.Or(strings.TrimSpace(r.Text), "Error")
		}
		blocks[i] = object("type", "tool_result", "tool_use_id", r.CallID, "content", anthropicBlocks(r.Text, r.Images), "is_error", isError)
	}
	return anthropicMessage("user", rawjson.Array(blocks...))
}

func (anthropic) newReader(emit Emit) reader { return &anthropicReader{emit: emit} }

type anthropicReader struct {
	emit   Emit
	blocks []*draft
	usage  draft
	stop   string
}

// partialInput is where a block's draft gathers the text of its input.
const partialInput = "partial_json"

func (r *anthropicReader) event(e rawjson.Object) (bool, error) {
	switch e.Text("type") {
	case "message_start":
		r.blocks = nil
		return false, r.whole(e.Object("message"))
	case "content_block_start":
		r.start(e.Object("content_block"))
	case "content_block_delta":
		i := count(e, "index")
		if i < 0 || i >= len(r.blocks) {
			return false, malformed("a delta is for a block that has not started")
		}
		r.add(r.blocks[i], e.Object("delta"))
	case "message_delta":
		r.stop = cmp.Or(e.Object("delta").Text("stop_reason"), r.stop)
		r.count(e.Object("usage"))
	case "message_stop":
		return true, nil
	}
	return false, nil
}

func (r *anthropicReader) whole(message rawjson.Object) error {
	for _, block := range rawjson.Objects(message.Get("content")) {
		r.start(block)
	}
	r.stop = message.Text("stop_reason")
	r.count(message.Object("usage"))
	return nil
}

// count takes the latest of each count, which are running totals.
func (r *anthropicReader) count(usage rawjson.Object) {
	for _, m := range usage {
		r.usage.update(m.Name, m.Value)
	}
}

func (r *anthropicReader) start(block rawjson.Object) {
	r.blocks = append(r.blocks, &draft{})
	for _, m := range block {
		r.blocks[len(r.blocks)-1].update(m.Name, m.Value)
	}
	r.emit.piece("reasoning", block.Get("thinking"))
	r.emit.piece("text", block.Get("text"))
}

func (r *anthropicReader) add(block *draft, delta rawjson.Object) {
	r.emit.piece("reasoning", delta.Get("thinking"))
	r.emit.piece("text", delta.Get("text"))
	for _, m := range delta {
		switch m.Name {
		case "type":
		case "citation":
			block.extend("citations", rawjson.Array(m.Value))
		default:
			block.extend(m.Name, m.Value)
		}
	}
}

func (r *anthropicReader) reply(bool) (*Reply, error) {
	if r.stop == "" {
		return nil, errBrokeOff
	}
	usage := r.usage.members
	reply := &Reply{Usage: Usage{
		OutputTokens:     count(usage, "output_tokens"),
		CachedTokens:     count(usage, "cache_read_input_tokens"),
		CacheWriteTokens: count(usage, "cache_creation_input_tokens"),
		ReasoningTokens:  count(usage.Object("output_tokens_details"), "thinking_tokens"),
	}}
	reply.Usage.InputTokens = count(usage, "input_tokens") + reply.Usage.CachedTokens + reply.Usage.CacheWriteTokens
	switch r.stop {
	case "end_turn", "tool_use", "stop_sequence", "pause_turn":
	case "max_tokens", "model_context_window_exceeded":
		reply.CutOff = true
	case "refusal":
		reply.Refused = true
	default:
		return nil, stoppedEarly(r.stop)
	}
	var text strings.Builder
	var blocks []json.RawMessage
	keep := 0 // a message may not end in thinking
	for _, d := range r.blocks {
		block, input := d.members.Without(partialInput), d.get("input")
		if partial := d.text(partialInput); partial != "" {
			input = json.RawMessage(partial)
			block = block.With("input", sendable(input))
		}
		switch block.Text("type") {
		case "":
			continue
		case "thinking", "redacted_thinking":
			reply.Pin, blocks = true, append(blocks, block.JSON())
			continue
		case "text":
			text.WriteString(block.Text("text"))
			if strings.TrimSpace(block.Text("text")) == "" { // the API writes blank text, and refuses to take it back
				continue
			}
		case "tool_use":
			if block.Text("id") == "" {
				return nil, malformed("a tool_use block has no id")
			}
			reply.Calls = append(reply.Calls, Call{block.Text("id"), block.Text("name"), input})
		}
		blocks = append(blocks, block.JSON())
		keep = len(blocks)
	}
	reply.Text = text.String()
	reply.paused = r.stop == "pause_turn" && len(reply.Calls) == 0
	if len(reply.Calls) == 0 && strings.TrimSpace(reply.Text) == "" && !reply.paused {
		keep = 0
	}
	reply.Raw = anthropicMessage("assistant", rawjson.Array(blocks[:keep]...))
	return reply, nil
}
