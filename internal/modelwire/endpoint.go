package modelwire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Config is the root package's LLMConfig, which says what the fields mean.
type Config struct {
	Style, BaseURL, Model, APIKey string
	Headers                       map[string]string
	MaxTokens                     int
	Params                        json.RawMessage
	Timeout                       time.Duration
	MaxRetries                    int
	HTTPClient                    *http.Client
}

// An Endpoint is one model on one server.
type Endpoint struct {
	Style
	// MaxTools is the most tools that the server takes, or 0 if that is not known.
	MaxTools int
	// MaxTokens is the longest reply that is asked for, or 0 if that is left to the server.
	MaxTokens int

	list       string
	members    rawjson.Object
	optional   string
	refused    atomic.Bool // the server has refused the optional member
	terse      atomic.Bool // the server has refused a long description of a tool
	url        *url.URL
	header     http.Header
	redactor   *strings.Replacer
	client     *http.Client
	timeout    time.Duration
	maxRetries int
}

// New checks a config. It contacts nothing.
func New(config Config) (*Endpoint, error) {
	e := &Endpoint{
		Style: styles[config.Style], client: httpx.Client(config.HTTPClient),
		timeout: cmp.Or(config.Timeout, 10*time.Minute), maxRetries: cmp.Or(config.MaxRetries, 2),
	}
	switch {
	case e.Style == nil:
		return nil, fmt.Errorf(`the style %q is not "openai", "openai-responses" or "anthropic"`, config.Style)
	case config.Model == "":
		return nil, errors.New("no model is named")
	case config.MaxTokens < 0 || config.Timeout < 0:
		return nil, errors.New("maxTokens and timeout must not be negative")
	}
	base, err := httpx.ParseURL(cmp.Or(config.BaseURL, e.api(&config, "").baseURL))
	if err != nil {
		return nil, fmt.Errorf("baseUrl: %w", err)
	}
	api := e.api(&config, strings.ToLower(base.Hostname()))
	if strings.HasSuffix(strings.TrimRight(base.Path, "/"), "/v1") { // users know Anthropic's URL with it and without
		api.path = strings.TrimPrefix(api.path, "v1/")
	}
	var secrets httpx.Secrets
	secrets.AddURL(base)
	base.Path = cmp.Or(base.Path, "/")
	e.url, e.MaxTools, e.list, e.optional = base.JoinPath(api.path), api.maxTools, api.list, api.optional
	if err := e.setMembers(&config, &api); err != nil {
		return nil, fmt.Errorf("params: %w", err)
	}
	if err := e.setHeader(&config, &api, &secrets); err != nil {
		return nil, err
	}
	return e, nil
}

// OwnConnections takes a new endpoint off the process's shared connections, so that
// its own can be closed. One with a transport of the user's stays on it.
func (e *Endpoint) OwnConnections() (closeAll func()) {
	shared, ok := http.DefaultTransport.(*http.Transport)
	if !ok || e.client.Transport != nil {
		return func() {}
	}
	e.client.Transport = shared.Clone()
	return e.client.CloseIdleConnections
}

func (e *Endpoint) setMembers(config *Config, api *api) error {
	var params rawjson.Object
	if err := params.UnmarshalJSON(config.Params); err != nil {
		return err
	}
	e.members = members("model", config.Model, "stream", json.RawMessage("true"))
	e.members = append(e.members, api.members...)
	if params.Get("stream") != nil && !params.True("stream") {
		e.members = e.members.Without("stream_options")
	}
	for _, m := range params {
		if slices.Contains([]string{api.list, "tools", "system", "instructions"}, m.Name) {
			return fmt.Errorf("%q comes from the client, and can't be set here", m.Name)
		}
		if m.Name == e.optional {
			e.optional = ""
		}
		if rawjson.IsNull(m.Value) {
			m.Value = nil
		}
		e.members = e.members.With(m.Name, m.Value)
	}
	e.MaxTokens = max(count(e.members, "max_tokens"), count(e.members, "max_completion_tokens"), count(e.members, "max_output_tokens"))
	if _, ok := e.Style.(chat); ok {
		e.Style = chat{several: count(params, "n") > 1}
	}
	return nil
}

func (e *Endpoint) setHeader(config *Config, api *api, secrets *httpx.Secrets) error {
	key := strings.TrimSpace(config.APIKey)
	if variable := keyVariable(e.url); key == "" && variable != "" {
		key = strings.TrimSpace(os.Getenv(variable))
		if key == "" && len(config.Headers) == 0 && config.HTTPClient == nil {
			return fmt.Errorf("%s needs a key: set apiKey or %s", e.url.Host, variable)
		}
	}
	e.header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"toolmux"}}
	for _, headers := range []map[string]string{api.header(key), config.Headers} {
		for name, value := range headers {
			if strings.ContainsFunc(name+value, unicode.IsControl) {
				return fmt.Errorf("the header %q, or the key in it, has a line break or another control character", name)
			}
			if value != "" {
				e.header.Set(name, value)
			}
		}
	}
	secrets.Add("llm", "apiKey", key)
	secrets.AddHeaders(config.Headers)
	e.redactor = secrets.Redactor()
	return nil
}
