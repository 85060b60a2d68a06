package toolmux

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"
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
	HTTPClient *http.Client  `json:"-"`
}

// NewModel returns the model that config describes. It contacts nothing.
func NewModel(config LLMConfig) (Model, error) { return nil, errors.ErrUnsupported }
