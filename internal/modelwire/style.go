// Package modelwire speaks the HTTP APIs of model providers: it encodes a
// conversation, sends it by the providers' rules for retries, and puts a streamed
// reply back together, so that it can be sent back as it was written.
package modelwire

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Style is one provider's API.
type Style interface {
	// User, Assistant and Results encode a user's message, a turn that this style did
	// not write, and the results of one turn's calls. Each gives a list of the
	// request's messages, as a Reply's Raw is.
	User(text string, images [][]byte) json.RawMessage
	Assistant(text string, calls []Call) json.RawMessage
	Results(results []Result) json.RawMessage

	api(config *Config, host string) api
	// system returns the members and the first messages that carry a system prompt.
	system(text string) (rawjson.Object, json.RawMessage)
	// toolChoice encodes "none", "required" or the name of a tool.
	toolChoice(choice string) json.RawMessage
	newReader(emit Emit) reader
}

// api is what a style needs of every request.
type api struct {
	baseURL  string // the provider's own
	path     string
	header   func(key string) map[string]string
	list     string         // the member that holds the messages
	members  rawjson.Object // the style's further members
	optional string         // one of them that some models refuse, and can do without
	maxTools int            // 0 if the provider states none
}

var styles = map[string]Style{"openai": chat{}, "openai-responses": responses{}, "anthropic": anthropic{}}

// A reader puts one reply together, from events or from a whole body.
type reader interface {
	// event reports whether the reply is complete.
	event(e rawjson.Object) (last bool, err error)
	whole(body rawjson.Object) error
	// reply fails if the stream broke off. done says that it ended with [DONE].
	reply(done bool) (*Reply, error)
}

// A Reply is a model's turn.
type Reply struct {
	Text  string
	Calls []Call
	Raw   json.RawMessage // a list of messages to send back

	CutOff  bool // by a token limit
	Refused bool
	Pin     bool // Raw is tied to the system prompt and the tools

	Usage Usage

	paused bool // the provider wants Raw back, and will then go on with the turn
}

// Usage is the root package's Usage, which says what the fields mean.
type Usage struct {
	InputTokens, OutputTokens, CachedTokens, CacheWriteTokens, ReasoningTokens int
}

// Add adds v to u.
func (u *Usage) Add(v Usage) {
	u.InputTokens += v.InputTokens
	u.OutputTokens += v.OutputTokens
	u.CachedTokens += v.CachedTokens
	u.CacheWriteTokens += v.CacheWriteTokens
	u.ReasoningTokens += v.ReasoningTokens
}

// openAIUsage reads the usage of either of OpenAI's APIs, which differ in their words for input and output.
func openAIUsage(usage rawjson.Object, input, output string) Usage {
	details := usage.Object(input + "_details")
	return Usage{
		InputTokens: count(usage, input), OutputTokens: count(usage, output),
		CachedTokens: count(details, "cached_tokens"), CacheWriteTokens: count(details, "cache_write_tokens"),
		ReasoningTokens: count(usage.Object(output+"_details"), "reasoning_tokens"),
	}
}

// The tool choices that are not the name of a tool.
const (
	ChoiceNone     = "none"
	ChoiceRequired = "required"
)

// A Call is a request to run a tool. Args need not be valid JSON.
type Call struct {
	ID, Name string
	Args     json.RawMessage
}

// A Result answers a Call.
type Result struct {
	CallID, Text string
	Images       [][]byte
	IsError      bool
}

// flagged returns the text for an API that has no flag for an error.
func (r *Result) flagged() string {
	if r.IsError {
		return "Error: " + r.Text
	}
	return r.Text
}

// Emit takes a piece of a reply. Its kind is "text", "reasoning" or "retry".
type Emit func(kind, text string)

func (f Emit) piece(kind string, quoted json.RawMessage) {
	if f == nil {
		return
	}
	if text := rawjson.Unquote(quoted); text != "" {
		f(kind, text)
	}
}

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

// objects returns the elements of a JSON array, with nil for any that is no object.
func objects(array json.RawMessage) []rawjson.Object {
	if array == nil {
		return nil
	}
	values, _ := rawjson.ParseArray(array)
	list := make([]rawjson.Object, len(values))
	for i, value := range values {
		list[i], _ = rawjson.ParseObject(value)
	}
	return list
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

// Clip keeps limit bytes of text, from its start and from its end, which is
// where a command says why it failed.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head := strings.ToValidUTF8(text[:limit-limit/4], "")
	tail := strings.ToValidUTF8(text[len(text)-limit/4:], "")
	return fmt.Sprintf("%s\n[%d of %d bytes are left out here. Ask for less at a time.]\n%s", head, len(text)-len(head)-len(tail), len(text), tail)
}
