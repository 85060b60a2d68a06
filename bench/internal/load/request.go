// Package load is an MCP client that costs little and checks every reply.
package load

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/toolmux/toolmux/bench/internal/work"
)

// Every id has the width of firstID, so that it can be changed in place.
const (
	firstID = 1_357_000_000
	idMark  = "1357000000"
)

const clientInfo = `{"name":"bench","version":"1.0.0"}`

// ErrRefused says that the reply was an error or an error result.
var ErrRefused = errors.New("want a result that is no error")

var issued atomic.Int64

// A Request is a message to send again and again, with a fresh id each time.
type Request struct {
	Method string
	Tool   string
	Args   any
	// Check judges the result of the request with that id.
	Check func(result *Result, id string) error
}

// Result has the fields of results that checks read.
type Result struct {
	IsError bool
	Content []struct{ Type, Text, Data string }
	Tools   []struct {
		Name        string
		InputSchema struct{ Type string }
	}
}

// Echo calls a tool that returns its text. The text carries the request's id, so
// that no two calls have the same reply.
func Echo(tool, text string) Request {
	return Request{"tools/call", tool, work.EchoArgs{Text: idMark + " " + text, Limit: 10}, func(r *Result, id string) error {
		return require(len(r.Content) == 1 && r.Content[0].Text == id+" "+text, "the text that was sent")
	}}
}

// Image calls a tool that returns [work.Image].
func Image(tool string) Request {
	data := work.Image()
	return Request{"tools/call", tool, struct{}{}, func(r *Result, _ string) error {
		return require(len(r.Content) == 1 && r.Content[0].Type == "image" && r.Content[0].Data == data, "the image")
	}}
}

// List asks for a list of n tools.
func List(n int) Request {
	return Request{Method: "tools/list", Check: func(r *Result, _ string) error {
		names := map[string]bool{}
		for _, tool := range r.Tools {
			if tool.InputSchema.Type == "object" {
				names[tool.Name] = true
			}
		}
		return require(len(names) == n, fmt.Sprint(n, " tools"))
	}}
}

func require(ok bool, what string) error {
	if !ok {
		return fmt.Errorf("want %s", what)
	}
	return nil
}

// Body returns the request as a client of that era sends it, with a newline.
func (r Request) Body(era string) []byte {
	type params struct {
		Name string          `json:"name,omitempty"`
		Args any             `json:"arguments,omitempty"`
		Meta json.RawMessage `json:"_meta,omitempty"`
	}
	p := params{Name: r.Tool, Args: r.Args}
	if era == work.New {
		p.Meta = fmt.Appendf(nil, `{"io.modelcontextprotocol/protocolVersion":%q,"io.modelcontextprotocol/clientInfo":%s,`+
			`"io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{}}}}`, era, clientInfo)
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(p); err != nil {
		panic(err) // the arguments are written in this module
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"method":%q,"params":%s}`+"\n", idMark, r.Method, bytes.TrimSpace(encoded.Bytes()))
}

// canAnswer is the capabilities of a client that can be asked questions.
const canAnswer = `{"elicitation":{"form":{}}}`

// The two messages of the old era's handshake.
const (
	initialize = `{"jsonrpc":"2.0","id":` + idMark + `,"method":"initialize","params":{"protocolVersion":"` + work.Old +
		`","capabilities":` + canAnswer + `,"clientInfo":` + clientInfo + "}}\n"
	initialized = `{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n"
)

// A template is a message and the places of its id.
type template struct {
	data   []byte
	places []int
}

func newTemplate(data []byte, id string) template {
	t := template{data: bytes.Clone(data)}
	for at := 0; ; at += len(id) {
		next := bytes.Index(data[at:], []byte(id))
		if next < 0 {
			return t
		}
		at += next
		t.places = append(t.places, at)
	}
}

func (t template) with(id string) []byte {
	for _, at := range t.places {
		copy(t.data[at:], id)
	}
	return t.data
}

// caller returns a function that sends message, which holds r, and checks the
// reply. A reply is decoded unless, ids aside, it equals one that has passed.
func (r Request) caller(message []byte, exchange func(id string, message []byte) ([]byte, error)) func() error {
	request := newTemplate(message, idMark)
	var passed template
	return func() error {
		id := strconv.FormatInt(firstID+issued.Add(1), 10)
		reply, err := exchange(id, request.with(id))
		if err != nil || passed.data != nil && bytes.Equal(reply, passed.with(id)) {
			return err
		}
		if err := r.check(reply, id); err != nil {
			return fmt.Errorf("%s %s: %w, got %.300s", r.Method, r.Tool, err, reply)
		}
		passed = newTemplate(reply, id)
		return nil
	}
}

func (r Request) check(reply []byte, id string) error {
	var message struct {
		ID     json.RawMessage
		Result *Result
	}
	switch err := json.Unmarshal(reply, &message); {
	case err != nil:
		return err
	case string(message.ID) != id:
		return fmt.Errorf("want id %s", id)
	case message.Result == nil || message.Result.IsError:
		return ErrRefused
	}
	return r.Check(message.Result, id)
}
