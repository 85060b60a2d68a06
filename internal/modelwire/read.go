package modelwire

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// maxReplyBytes bounds a body or a whole stream, where each token has hundreds of
// bytes around it.
const maxReplyBytes = 128 << 20

// unwrap returns the first element of an array, in which Gemini wraps its errors, and any other data as it is.
func unwrap(data []byte) []byte {
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		if list := rawjson.Objects(data); len(list) > 0 && list[0].Get("error") != nil {
			return list[0].JSON()
		}
	}
	return data
}

func parse(data []byte) (rawjson.Object, error) {
	o, err := rawjson.ParseObject(unwrap(data))
	switch {
	case err != nil:
		return nil, malformed("it is not a JSON object; check baseUrl and style")
	case !rawjson.IsNull(o.Get("error")) || o.Text("type") == "error":
		return nil, errorIn(o)
	}
	return o, nil
}

// read reads a stream or a whole reply. Some servers label one as the other, so the first byte decides where it can.
func read(r reader, body io.Reader, contentType string) (*Reply, error) {
	in := bufio.NewReaderSize(body, 16)
	first, err := in.Peek(1)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.ContainsAny(first, "{["):
		return readWhole(r, in)
	case bytes.ContainsAny(first, "de:"), strings.HasPrefix(strings.ToLower(contentType), "text/event-stream"):
		return readStream(r, in)
	}
	return readWhole(r, in)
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
	end := strings.NewReader("\n\n") // some servers leave out the blank line after their last event
	events := sse.NewReader(io.MultiReader(body, end), maxReplyBytes)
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
		case end.Len() == 0 && !json.Valid(data):
			return r.reply(false)
		case event.Name == "error":
			return nil, statusError(0, bytes.NewReader(data))
		}
		e, err := parse(data)
		if err != nil {
			return nil, err
		}
		if e.Get("type") == nil && event.Name != "" {
			e = e.With("type", rawjson.Quote(event.Name))
		}
		if last, err := r.event(e); err != nil {
			return nil, err
		} else if last {
			return r.reply(false)
		}
	}
}
