package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/modelwire"
)

// LLMConfig says which model to call.
type LLMConfig struct {
	// Style is the API: "openai" (Chat Completions, which most other servers speak
	// too; the default), "openai-responses" or "anthropic".
	Style   string `json:"style"`
	BaseURL string `json:"baseUrl"` // empty means the style's own provider
	Model   string `json:"model"`

	// APIKey defaults to the provider's variable, such as OPENAI_API_KEY, but only on
	// that provider's own host.
	APIKey  string            `json:"apiKey"`
	Headers map[string]string `json:"headers"`

	MaxTokens int `json:"maxTokens"` // the longest reply; 0 leaves it to the server, or means 16,384 for "anthropic"
	// Params is a JSON object of further members for each request, such as
	// temperature or thinking. A null removes a member.
	Params json.RawMessage `json:"params"`

	Timeout    time.Duration `json:"timeout"`    // the server's longest silence; 0 means 10 minutes
	MaxRetries int           `json:"maxRetries"` // 0 means 2, and a negative number none
	HTTPClient *http.Client  `json:"-"`          // nil means http.DefaultTransport
}

// NewModel returns the model that config describes. It contacts nothing.
func NewModel(config LLMConfig) (Model, error) {
	config.Style = cmp.Or(config.Style, "openai")
	endpoint, err := modelwire.New(modelwire.Config(config))
	if err != nil {
		return nil, fmt.Errorf("llm: %w", err)
	}
	export := map[string]func([]Tool) []json.RawMessage{"openai": ToOpenAI, "openai-responses": ToOpenAIResponses, "anthropic": ToAnthropic}
	return &remoteModel{config.Model, config.Style, endpoint, export[config.Style]}, nil
}

// A ModelError is a failure that a provider has reported, with no key in it.
type ModelError struct {
	StatusCode int    // 0 if it came inside a reply
	Code       string // the provider's, such as "context_length_exceeded" or "overloaded_error"
	Message    string
}

func (e *ModelError) Error() string {
	label := e.Code
	if e.StatusCode != 0 {
		label = strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.StatusCode, e.Code))
	}
	return cmp.Or(label, "error") + ": " + e.Message
}

type remoteModel struct {
	name, style string
	endpoint    *modelwire.Endpoint
	export      func([]Tool) []json.RawMessage
}

func (m *remoteModel) Generate(ctx context.Context, req *ModelRequest) (*ModelReply, error) {
	const advice = "turn on search, or give it fewer tools"
	if limit := m.endpoint.MaxTools; limit > 0 && len(req.Tools) > limit {
		return nil, fmt.Errorf("model %q takes at most %d tools, and there are %d: %s", m.name, limit, len(req.Tools), advice)
	}
	var emit modelwire.Emit
	if req.Emit != nil {
		emit = func(kind, text string) { req.Emit(RunEvent{Kind: EventKind(kind), Text: text}) }
	}
	tools, messages := cmp.Or(req.encoded, &encodedRequest{}).update(m, req)
	turn, err := m.endpoint.Send(ctx, req.System, tools, messages, emit)
	if failure, ok := errors.AsType[*modelwire.Error](err); ok {
		err = &ModelError{failure.Status, failure.Code, failure.Message}
		switch {
		case failure.Status == http.StatusBadRequest && len(req.Tools) > modelwire.UsualMaxTools:
			err = fmt.Errorf("%w (if %d tools are too many for it, %s)", err, len(req.Tools), advice)
		case failure.Status == http.StatusNotFound && failure.Code == "":
			err = fmt.Errorf("%w (check the model's name, and the base URL, which usually ends in /v1)", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("model %q: %w", m.name, err)
	}
	reply := &ModelReply{
		Message: Message{Role: RoleAssistant, Text: turn.Text, Style: m.style, Raw: turn.Raw},
		Usage:   Usage{turn.InputTokens, turn.OutputTokens, turn.CachedTokens, turn.ReasoningTokens},
		Pin:     turn.Pin,
	}
	for _, call := range turn.Calls {
		reply.Message.Calls = append(reply.Message.Calls, ToolCall(call))
	}
	if turn.Refused {
		reply.Stop = StopRefused
	} else if turn.CutOff {
		reply.Stop = StopLength
	}
	return reply, nil
}
