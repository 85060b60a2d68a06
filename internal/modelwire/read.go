package modelwire

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// maxReplyBytes bounds a body or a whole stream, where each token has hundreds of
// bytes around it.
const maxReplyBytes = 128 << 20

// An Error is a failure that a provider has reported.
type Error struct {
	Status  int // 0 inside a reply
	Code    string
	Message string

	param string // the member of the request that is at fault
}

func (e *Error) Error() string { return e.Message }

// A malformed error says that a reply is not of its style. Asking again won't help.
type malformed string

func (m malformed) Error() string { return "the reply is malformed: " + string(m) }

var errBrokeOff = errors.New("the reply broke off before its end")

// errorIn reads the error in a body or an event. Servers put it under "error" or at the top.
func errorIn(o rawjson.Object) *Error {
	if inner := o.Object("error"); inner != nil {
		o = inner
	}
	e := &Error{Code: cmp.Or(o.Text("code"), o.Text("type")), Message: cmp.Or(o.Text("message"), o.Text("error")), param: o.Text("param")}
	if status := count(o, "code"); status != 0 {
		e.Code = strconv.Itoa(status)
	}
	return e
}

// passing reports whether an error inside a reply is one for which the status, had
// it come earlier, would have asked for a retry.
func (e *Error) passing() bool {
	status, _ := strconv.Atoi(e.Code)
	return retriesStatus(status) || slices.Contains([]string{
		"overloaded_error", "api_error", "rate_limit_error", "timeout_error", // Anthropic
		"server_error", "rate_limit_exceeded", "server_is_overloaded", // OpenAI
	}, e.Code)
}

func parse(data []byte) (rawjson.Object, error) {
	o, err := rawjson.ParseObject(data)
	switch {
	case err != nil:
		return nil, malformed("it is not a JSON object; check baseUrl and style")
	case !rawjson.IsNull(o.Get("error")) || o.Text("type") == "error":
		return nil, errorIn(o)
	}
	return o, nil
}

func readWhole(r reader, body io.Reader) (*Reply, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	o, err := parse(data)
	if err != nil {
		return nil, err
	}
	if err := r.whole(o); err != nil {
		return nil, err
	}
	if o.Get("choices") == nil && o.Get("output") == nil && o.Get("content") == nil {
		return nil, malformed("it has no message; check baseUrl and style")
	}
	return r.reply(true)
}

func readStream(r reader, body io.Reader) (*Reply, error) {
	events := sse.NewReader(body, maxReplyBytes)
	for {
		event, err := events.Next()
		data := bytes.TrimSpace(event.Data)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return r.reply(false)
		case err != nil:
			return nil, err
		case string(data) == "[DONE]":
			return r.reply(true)
		case len(data) == 0:
			continue
		}
		e, err := parse(data)
		if err != nil {
			return nil, err
		}
		if last, err := r.event(e); err != nil {
			return nil, err
		} else if last {
			return r.reply(false)
		}
	}
}
