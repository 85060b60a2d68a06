package toolmux

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/modelwire"
)

// An encodedRequest is a run's last request in a provider's form, so that the next
// costs only what it adds. It checks what it has against each request, which a
// hook may have changed; parts that share their memory compare at once.
type encodedRequest struct {
	mu          sync.Mutex // a Model may pass one request to several others
	style       string
	tools       []ToolInfo
	definitions json.RawMessage
	messages    []Message
	transcript  modelwire.Transcript
}

func (e *encodedRequest) update(m *remoteModel, req *ModelRequest) (json.RawMessage, modelwire.Transcript) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.style != m.style || !slices.EqualFunc(e.tools, req.Tools, sameDefinition) {
		tools := make([]Tool, len(req.Tools))
		for i, info := range req.Tools {
			tools[i] = &funcTool{info: info}
		}
		e.tools, e.definitions = slices.Clone(req.Tools), rawjson.Array(m.export(tools)...)
	}
	n := len(e.messages)
	if e.style != m.style || n > len(req.Messages) || !slices.EqualFunc(e.messages, req.Messages[:n], sameMessage) ||
		n < len(req.Messages) && req.Messages[n].Role == RoleTool {
		e.style, e.messages, e.transcript, n = m.style, nil, nil, 0
	}
	m.encode(&e.transcript, req.Messages, n)
	e.messages = append(e.messages, req.Messages[n:]...)
	return e.definitions, e.transcript
}

func sameDefinition(a, b ToolInfo) bool {
	return a.Name == b.Name && a.Title == b.Title && a.Description == b.Description && bytes.Equal(a.InputSchema, b.InputSchema)
}

func sameMessage(a, b Message) bool {
	sameCall := func(a, b ToolCall) bool { return a.ID == b.ID && a.Name == b.Name && bytes.Equal(a.Args, b.Args) }
	sameImage := func(a, b Image) bool { return bytes.Equal(a, b) }
	return a.Role == b.Role && a.Text == b.Text && a.Style == b.Style && a.CallID == b.CallID && a.IsError == b.IsError && a.Pending == b.Pending &&
		bytes.Equal(a.Raw, b.Raw) && slices.EqualFunc(a.Images, b.Images, sameImage) && slices.EqualFunc(a.Calls, b.Calls, sameCall)
}

// encode adds messages, from start on, to a transcript. The results of one turn go together.
func (m *remoteModel) encode(t *modelwire.Transcript, messages []Message, start int) {
	var results []modelwire.Result
	// Another provider's ids may be too long for this one, or repeat from turn to turn.
	turn, foreign := 0, false
	id := func(id string) string {
		if foreign {
			return fmt.Sprintf("call_%d_%.8x", turn, sha256.Sum256([]byte(id)))
		}
		return id
	}
	for i := start; i < len(messages); i++ {
		message := &messages[i]
		images := make([][]byte, len(message.Images))
		for i, image := range message.Images {
			images[i] = image
		}
		switch message.Role {
		case RoleTool:
			results = append(results, modelwire.Result{CallID: id(message.CallID), Text: message.Text, Images: images, IsError: message.IsError})
			if i+1 == len(messages) || messages[i+1].Role != RoleTool {
				t.Add(m.endpoint.Results(results))
				results = nil
			}
		case RoleAssistant:
			turn, foreign = i, message.Style != "" && message.Style != m.style
			if message.Style == m.style && message.Raw != nil {
				t.Add(message.Raw)
				continue
			}
			calls := make([]modelwire.Call, len(message.Calls))
			for i, call := range message.Calls {
				calls[i] = modelwire.Call{ID: id(call.ID), Name: call.Name, Args: call.Args}
			}
			t.Add(m.endpoint.Assistant(message.Text, calls))
		default:
			t.Add(m.endpoint.User(message.Text, images))
		}
	}
}
