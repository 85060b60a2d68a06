package toolmux

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/remote"
	"github.com/toolmux/toolmux/internal/ask/textform"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
)

// A2A has no fields for these, so they go in a message's metadata. Both sides work without them.
const (
	metaSkill   = "toolmux/skill"   // the id of the skill that a task is for
	metaRequest = "toolmux/request" // the Request behind an input-required status
	metaAnswer  = "toolmux/answer"  // the Answer behind a reply
)

// generalSkill is the id of the one skill of an agent that lists none.
const generalSkill = "ask"

// stateName returns a state as people write it, such as "input-required".
func stateName(s a2a.TaskState) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(s.String(), "TASK_STATE_")), "_", "-")
}

// taskResult returns the artifacts of a task, and its last message if they have no text.
func taskResult(task *a2a.Task) *Result {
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
	var blocks []Content
	var data []json.RawMessage
	for i, part := range parts {
		if part == nil {
			continue
		}
		block := partContent(part, i)
		if blocks = append(blocks, block); part.Data() != nil {
			data = append(data, json.RawMessage(block.Text))
		}
	}
	result := NewResult(blocks...)
	if len(data) == 1 && rawjson.IsObject(data[0]) {
		result.fields = result.fields.With("structuredContent", data[0])
	}
	return result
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
func partContent(p *a2a.Part, index int) Content {
	file := Content{Type: "resource", MIMEType: p.MediaType, URI: fmt.Sprintf("a2a:part/%d/%s", index+1, url.PathEscape(p.Filename))}
	switch v := p.Content.(type) {
	case a2a.URL:
		return Content{Type: "resource_link", URI: string(v), Name: cmp.Or(p.Filename, string(v)), MIMEType: p.MediaType}
	case a2a.Data:
		text, _ := typeschema.Encode(v.Value) // it was read from JSON
		return Content{Text: string(text)}
	case a2a.Raw:
		if kind, _, _ := strings.Cut(p.MediaType, "/"); kind == "image" || kind == "audio" {
			return Content{Type: kind, Data: v, MIMEType: p.MediaType}
		}
		if isTextFile(p) {
			file.Text = string(v)
		} else {
			file.Data = v
		}
		return file
	}
	if file.Text = p.Text(); p.Filename != "" {
		return file
	}
	return Content{Text: p.Text()}
}

func isTextFile(p *a2a.Part) bool {
	kind, _, _ := mime.ParseMediaType(p.MediaType)
	return (strings.HasPrefix(kind, "text/") || kind == "application/json") && utf8.Valid(p.Raw())
}

// messageInput returns what the model is to read of a message. A link is shown, never fetched.
func messageInput(m *a2a.Message) (Input, error) {
	var in Input
	var texts []string
	for i, part := range m.Parts {
		switch block := partContent(part, i); {
		case block.Type == "resource_link":
			texts = append(texts, fmt.Sprintf("[The user links to the file %q: %s]", part.Filename, block.URI))
		case block.Data == nil && block.Type == "resource":
			texts = append(texts, fmt.Sprintf("[The user attaches the file %q:]\n%s", part.Filename, block.Text))
		case block.Data == nil:
			texts = append(texts, block.Text)
		case Image(block.Data).check() == nil:
			in.Images = append(in.Images, block.Data)
		default:
			return in, fmt.Errorf("%w: part %d, of type %q, is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image", a2a.ErrUnsupportedContentType, i+1, part.MediaType)
		}
	}
	if in.Prompt = strings.Join(texts, "\n\n"); strings.TrimSpace(in.Prompt) == "" && in.Images == nil {
		return in, fmt.Errorf("%w: the message is empty", a2a.ErrInvalidParams)
	}
	return in, nil
}

// metaInto decodes a value of a message's metadata, and reports whether it could.
func metaInto(m *a2a.Message, key string, v any) bool {
	text, _ := cmp.Or(m, &a2a.Message{}).Metadata[key].(string)
	return json.Unmarshal([]byte(text), v) == nil
}

// withMeta adds v to a message's metadata as JSON text. As an object it would lose
// the order of a form's fields, and the digits of a long number.
func withMeta(m *a2a.Message, key string, v any) *a2a.Message {
	if data, err := typeschema.Encode(v); err == nil {
		m.SetMeta(key, string(data))
	}
	return m
}

// requestMessage returns the status message that puts r to a caller. A problem is
// what was wrong with the last reply.
func requestMessage(r Request, problem error) *a2a.Message {
	m := agentMessage(r.Message)
	notes := []string{r.URL, textform.Hint(r.Schema, r.Kind == RequestApproval)}
	if problem != nil {
		notes = append(notes, "The reply was not understood: "+problem.Error())
	}
	for _, note := range notes {
		if note != "" {
			m.Parts = append(m.Parts, a2a.NewTextPart(note))
		}
	}
	return withMeta(m, metaRequest, r)
}

// requestIn returns what a waiting task asks for.
func requestIn(status a2a.TaskStatus) Request {
	var r Request
	if !metaInto(status.Message, metaRequest, &r) {
		r = Request{Kind: RequestQuestion, Message: remote.Text(status.Message)}
		if status.State == a2a.TaskStateAuthRequired {
			r.Kind = RequestAuthorization
		}
		if status.Message != nil {
			for i, part := range status.Message.Parts {
				if part != nil && part.Data() != nil {
					r.Message = strings.TrimSpace(r.Message + "\n" + partContent(part, i).Text)
				}
			}
		}
	}
	r.Message = cmp.Or(r.Message, "The agent needs a reply in order to go on.")
	return requestOf(r.params())
}

// answerMessage returns the reply that gives a to an agent that asked r.
func answerMessage(r Request, a Answer) *a2a.Message {
	content, _ := rawjson.ParseObject(a.Content)
	text := "yes"
	switch {
	case a.Action != Accept && r.Kind == RequestQuestion:
		text = "I decline to answer."
	case a.Action != Accept:
		text = "no"
	case r.Kind == RequestQuestion && content.Text("answer") != "":
		text = content.Text("answer")
	case len(content) > 0:
		text = string(a.Content)
	}
	return withMeta(a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text)), metaAnswer, a)
}

// answerIn reads a reply as the answer to r: from its metadata, a data part or its text.
func answerIn(m *a2a.Message, r Request) (a Answer, err error) {
	if !metaInto(m, metaAnswer, &a) {
		a.Action = Accept
		var accepted bool
		i := slices.IndexFunc(m.Parts, func(p *a2a.Part) bool { return p.Data() != nil })
		if i >= 0 && textform.HasFields(r.Schema) { // data such as {"ok": false} must not approve anything
			a.Content = json.RawMessage(partContent(m.Parts[i], i).Text)
		} else if a.Content, accepted, err = textform.Read(r.Schema, r.Kind == RequestApproval, remote.Text(m)); !accepted {
			a.Action = Decline
		}
	}
	if err != nil {
		return a, err
	}
	reply, err := a.reply()
	if err == nil {
		a, err = checkAnswer(r, reply)
	}
	return a, cmp.Or(errors.Unwrap(err), err)
}
