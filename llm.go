package toolmux

// LLMConfig says which model to call.
type LLMConfig struct {
	Style   string `json:"style"`
	BaseURL string `json:"baseUrl"`
	Model   string `json:"model"`
	APIKey  string `json:"apiKey"`
}
