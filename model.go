package toolmux

import (
	"context"
	"encoding/json"
)

// A Model writes the next message of a conversation. [NewModel] returns one that
// calls a provider. It may be called concurrently.
type Model interface {
	// Generate must not change req, nor keep it after it returns.
	Generate(ctx context.Context, req *ModelRequest) (*ModelReply, error)
}

// ModelFunc makes a [Model] of a function.
type ModelFunc func(context.Context, *ModelRequest) (*ModelReply, error)

// Generate calls f.
func (f ModelFunc) Generate(ctx context.Context, req *ModelRequest) (*ModelReply, error) {
	return f(ctx, req)
}

// A ModelRequest is all that a model is shown for one turn.
type ModelRequest struct {
	System   string
	Tools    []ToolInfo
	Messages []Message // each tool call is followed by its result

	// Emit, unless it is nil, takes the reply as it is written: events of the kinds
	// [EventText], [EventReasoning] and [EventRetry]. Call it from the goroutine of
	// Generate. If a model emits no text, its reply's text becomes one event.
	Emit func(RunEvent)

	encoded *encodedRequest // shared by the turns of a run
}

// A ModelReply is a model's turn.
type ModelReply struct {
	Message Message // its Role is set for it
	Usage   Usage

	// Stop is [StopLength] or [StopRefused] if the turn did not end as the model
	// meant it to. None of its calls then runs.
	Stop StopReason

	// Pin says that the provider accepts Message back only under the same system
	// prompt and tools. The conversation keeps them from then on.
	Pin bool
}

// A Role says who a [Message] is from.
type Role string

// The roles.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// A Message is one entry of a transcript.
type Message struct {
	Role   Role    `json:"role"`
	Text   string  `json:"text,omitempty"`
	Images []Image `json:"images,omitempty"` // of a user or a tool

	// These are an assistant's. Raw is the turn as the provider wrote it, with its
	// reasoning. A model of the same Style sends Raw back in place of Text and Calls.
	Calls []ToolCall      `json:"calls,omitempty"`
	Style string          `json:"style,omitempty"`
	Raw   json.RawMessage `json:"raw,omitempty"`

	// These are a tool's. Pending is set while the call waits for an answer.
	CallID  string   `json:"callId,omitempty"`
	IsError bool     `json:"isError,omitempty"`
	Pending *Pending `json:"pending,omitempty"`
}

// An Image is the bytes of a PNG, JPEG, GIF or WebP file.
type Image []byte

// A ToolCall is a model's request to run a tool.
type ToolCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Args is a JSON object. Where a model wrote something that is not JSON, it is
	// that text as a JSON string, and no tool runs.
	Args json.RawMessage `json:"args,omitempty"`
}

// Usage counts tokens.
type Usage struct {
	InputTokens     int `json:"inputTokens"`
	OutputTokens    int `json:"outputTokens"`
	CachedTokens    int `json:"cachedTokens,omitempty"`    // the part of the input that was read from a cache
	ReasoningTokens int `json:"reasoningTokens,omitempty"` // the part of the output that was reasoning
}

func (u *Usage) add(v Usage) {
	u.InputTokens += v.InputTokens
	u.OutputTokens += v.OutputTokens
	u.CachedTokens += v.CachedTokens
	u.ReasoningTokens += v.ReasoningTokens
}
