// Package modelwire speaks the HTTP APIs of model providers: it encodes a
// conversation, sends it by the providers' rules for retries, and puts a streamed
// reply back together, so that it can be sent back as it was written.
package modelwire

import (
	"crypto/rand"
	"encoding/json"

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

// NewCallID returns an id for a call that has come without one of its own.
func NewCallID() string { return "call_" + rand.Text() }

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
