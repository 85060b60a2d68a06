// Package parts translates between A2A's messages and our own content, questions and answers.
package parts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"mime"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// GeneralSkill is the id of the one skill of an agent that lists none.
const GeneralSkill = "ask"

// StateName returns a state as people write it, such as "input-required".
func StateName(s a2a.TaskState) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(s.String(), "TASK_STATE_")), "_", "-")
}

// Waiting reports whether a task in that state needs a message in order to go on.
func Waiting(s a2a.TaskState) bool {
	return s == a2a.TaskStateInputRequired || s == a2a.TaskStateAuthRequired
}

// Settled reports whether a task in that state has ended or is [Waiting].
func Settled(s a2a.TaskState) bool { return s.Terminal() || Waiting(s) }

// Text returns the text parts of a message, which may be nil, a line each.
func Text(m *a2a.Message) string {
	var lines []string
	if m != nil {
		for _, part := range m.Parts {
			if part != nil && part.Text() != "" {
				lines = append(lines, part.Text())
			}
		}
	}
	return strings.Join(lines, "\n")
}

// AgentMessage returns a message of text from the agent.
func AgentMessage(text string) *a2a.Message {
	return a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(text))
}

// Output returns the artifacts of a task as content blocks, with its last message if they
// have no text. If they hold one JSON object, that is structured too.
func Output(task *a2a.Task) (blocks []wire.Content, structured json.RawMessage) {
	var parts []*a2a.Part
	for _, artifact := range task.Artifacts {
		parts = append(parts, joinChunks(artifact.Parts)...)
	}
	last := task.Status.Message
	if n := len(task.History); last == nil && parts == nil && n > 0 && task.History[n-1] != nil && task.History[n-1].Role == a2a.MessageRoleAgent {
		last = task.History[n-1]
	}
	if last != nil && !slices.ContainsFunc(parts, func(p *a2a.Part) bool { return p.Text() != "" }) {
		parts = append(parts, last.Parts...)
	}
	var data []json.RawMessage
	for i, part := range parts {
		if part == nil {
			continue
		}
		block := partContent(part, i)
		blocks = append(blocks, block)
		if part.Data() != nil {
			data = append(data, json.RawMessage(block.Text))
		}
	}
	if len(data) == 1 && rawjson.IsObject(data[0]) {
		structured = data[0]
	}
	return blocks, structured
}

// joinChunks makes one part of each run of text parts, which is how a streamed answer is stored.
func joinChunks(parts []*a2a.Part) (joined []*a2a.Part) {
	var text strings.Builder
	flush := func() {
		if text.Len() > 0 {
			joined = append(joined, a2a.NewTextPart(text.String()))
			text.Reset()
		}
	}
	for _, part := range parts {
		if part == nil {
			continue
		}
		if chunk, ok := part.Content.(a2a.Text); ok && part.Filename == "" {
			text.WriteString(string(chunk))
			continue
		}
		flush()
		joined = append(joined, part)
	}
	flush()
	return joined
}

// partContent returns the block for a part, which is number index of its result.
func partContent(p *a2a.Part, index int) wire.Content {
	file := wire.Content{Type: "resource", MIMEType: p.MediaType, URI: fmt.Sprintf("a2a:part/%d/%s", index+1, url.PathEscape(p.Filename))}
	switch v := p.Content.(type) {
	case a2a.URL:
		return wire.Content{Type: "resource_link", URI: string(v), Name: cmp.Or(p.Filename, string(v)), MIMEType: p.MediaType}
	case a2a.Data:
		text, _ := typeschema.Encode(v.Value) // it was read from JSON
		return wire.Content{Text: string(text)}
	case a2a.Raw:
		if kind, _, _ := strings.Cut(p.MediaType, "/"); kind == "image" || kind == "audio" {
			return wire.Content{Type: kind, Data: v, MIMEType: p.MediaType}
		}
		if isTextFile(p) {
			file.Text = string(v)
		} else {
			file.Data = v
		}
		return file
	}
	file.Text = p.Text()
	if p.Filename != "" {
		return file
	}
	return wire.Content{Text: p.Text()}
}

func isTextFile(p *a2a.Part) bool {
	kind, _, _ := mime.ParseMediaType(p.MediaType)
	return (strings.HasPrefix(kind, "text/") || kind == "application/json") && utf8.Valid(p.Raw())
}

// Input returns what the model is to read of a message. A link is shown, never fetched.
func Input(m *a2a.Message) (prompt string, images [][]byte, err error) {
	var texts []string
	for i, part := range m.Parts {
		switch block := partContent(part, i); {
		case block.Type == "resource_link":
			texts = append(texts, fmt.Sprintf("[The user links to the file %q: %s]", part.Filename, block.URI))
		case block.Data == nil && block.Type == "resource":
			texts = append(texts, fmt.Sprintf("[The user attaches the file %q:]\n%s", part.Filename, block.Text))
		case block.Data == nil:
			texts = append(texts, block.Text)
		case textfile.ImageType(block.Data) != "":
			images = append(images, block.Data)
		default:
			return "", nil, fmt.Errorf("%w: part %d, of type %q, is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image", a2a.ErrUnsupportedContentType, i+1, part.MediaType)
		}
	}
	prompt = strings.Join(texts, "\n\n")
	if strings.TrimSpace(prompt) == "" && images == nil {
		return "", nil, fmt.Errorf("%w: the message is empty", a2a.ErrInvalidParams)
	}
	return prompt, images, nil
}
