package parts

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/ask/textform"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
)

// A2A has no fields for these, so they go in a message's metadata. Both sides work without them.
const (
	MetaSkill   = "toolmux/skill"   // the id of the skill that a task is for
	metaRequest = "toolmux/request" // the Request behind an input-required status
	metaAnswer  = "toolmux/answer"  // the Answer behind a reply
)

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

// RequestMessage returns the status message that puts r to a caller. A problem is
// what was wrong with the last reply.
func RequestMessage(r ask.Request, problem error) *a2a.Message {
	m := AgentMessage(r.Message)
	notes := []string{r.URL, textform.Hint(r.Schema, r.Kind == ask.Approval)}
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

// RequestIn returns what a waiting task asks for.
func RequestIn(status a2a.TaskStatus) ask.Request {
	var r ask.Request
	if !metaInto(status.Message, metaRequest, &r) {
		r = ask.Request{Kind: ask.Question, Message: Text(status.Message)}
		if status.State == a2a.TaskStateAuthRequired {
			r.Kind = ask.Authorization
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
	return ask.RequestOf(r.Params())
}

// AnswerMessage returns the reply that gives a to an agent that asked r.
func AnswerMessage(r ask.Request, a ask.Answer) *a2a.Message {
	content, _ := rawjson.ParseObject(a.Content)
	text := "yes"
	switch {
	case a.Action != ask.Accept && r.Kind == ask.Question:
		text = "I decline to answer."
	case a.Action != ask.Accept:
		text = "no"
	case r.Kind == ask.Question && content.Text("answer") != "":
		text = content.Text("answer")
	case len(content) > 0:
		text = string(a.Content)
	}
	return withMeta(a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text)), metaAnswer, a)
}

// AnswerIn reads a reply as the answer to r: from its metadata, a data part or its text.
func AnswerIn(m *a2a.Message, r ask.Request) (a ask.Answer, err error) {
	if !metaInto(m, metaAnswer, &a) {
		a.Action = ask.Accept
		var accepted bool
		i := slices.IndexFunc(m.Parts, func(p *a2a.Part) bool { return p.Data() != nil })
		if i >= 0 && textform.HasFields(r.Schema) { // data such as {"ok": false} must not approve anything
			a.Content = json.RawMessage(partContent(m.Parts[i], i).Text)
		} else {
			a.Content, accepted, err = textform.Read(r.Schema, r.Kind == ask.Approval, Text(m))
			if !accepted {
				a.Action = ask.Decline
			}
		}
	}
	if err != nil {
		return a, err
	}
	reply, err := a.Reply()
	if err == nil {
		a, err = r.Check(reply)
	}
	return a, cmp.Or(errors.Unwrap(err), err)
}
