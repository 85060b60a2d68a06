package modelwire

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// object encodes names and values, given in turn. A value is a string or JSON; nil
// JSON leaves its member out.
func object(pairs ...any) json.RawMessage { return members(pairs...).JSON() }

func members(pairs ...any) rawjson.Object {
	o := make(rawjson.Object, 0, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		value, _ := pairs[i+1].(json.RawMessage)
		if text, ok := pairs[i+1].(string); ok {
			value = rawjson.Quote(text)
		}
		if value != nil {
			o = append(o, rawjson.Member{Name: pairs[i].(string), Value: value})
		}
	}
	return o
}

func count(o rawjson.Object, name string) int {
	n, _ := strconv.Atoi(string(o.Get(name)))
	return n
}

// positive returns n as JSON, or nil if it is not positive.
func positive(n int) json.RawMessage {
	if n <= 0 {
		return nil
	}
	return strconv.AppendInt(nil, int64(n), 10)
}

// sendable returns args, or {} in place of what servers refuse to take back.
func sendable(args json.RawMessage) json.RawMessage {
	if _, err := rawjson.ParseObject(args); err != nil {
		return json.RawMessage("{}")
	}
	return args
}

func quoteBase64(prefix string, data []byte) json.RawMessage {
	return append(base64.StdEncoding.AppendEncode([]byte(`"`+prefix), data), '"')
}

func dataURL(image []byte) json.RawMessage {
	return quoteBase64("data:"+http.DetectContentType(image)+";base64,", image)
}

// elements returns what is between the brackets of a JSON array.
func elements(array json.RawMessage) []byte {
	inner, _ := bytes.CutPrefix(bytes.TrimSpace(array), []byte("["))
	inner, _ = bytes.CutSuffix(inner, []byte("]"))
	return bytes.TrimSpace(inner)
}
