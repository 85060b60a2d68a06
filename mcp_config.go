package toolmux

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/proc"
)

// DefaultServerTimeout is the Timeout of a [ServerConfig] that sets none.
const DefaultServerTimeout = 30 * time.Second

const defaultCallTimeout = 5 * time.Minute

// ServerConfig says how to reach one MCP server: by Command or by URL. Its values
// are used as they are; [ReadConfig] has already expanded variables in them.
type ServerConfig struct {
	Command       string
	Args          []string
	Dir           string
	Env           map[string]string
	InheritEnv    []string // the host's variables that the child gets besides the usual few
	InheritAllEnv bool

	URL     string
	Headers map[string]string
	SSE     bool         // speak HTTP+SSE at once; otherwise it is the fallback
	OAuth   *OAuthConfig // nil signs in as the server asks

	Disabled        bool
	Timeout         time.Duration // for connect and list together; default 30 s
	CallTimeout     time.Duration // a call's longest silence; default 5 minutes, or Timeout if longer
	IdleTimeout     time.Duration // stop the server after this long without a call; 0 never does
	Prefix          *string       // replaces the server's name in tool names; "" drops it
	ProtocolVersion string        // default: the newest that the server speaks

	// Tools filters tools by their original names, in which * stands for any text. A
	// false hides what it matches, and any true makes it an allow-list.
	Tools map[string]bool

	// These override the limits in [LoadOptions].
	MaxResultBytes int `json:"maxResultBytes"`
	MaxTools       int `json:"maxTools"`
	MaxPages       int `json:"maxPages"`

	// Err is what is wrong with this entry of a config file. It fails this server alone.
	Err error
}

// OAuthConfig says how to sign in to a remote server.
type OAuthConfig struct {
	Disabled          bool     `json:"disabled"`
	ClientID          string   `json:"clientId"` // default: register with the authorization server
	ClientSecret      string   `json:"clientSecret"`
	ClientMetadataURL string   `json:"clientMetadataUrl"` // of a client ID metadata document, for servers that take one
	ClientCredentials bool     `json:"clientCredentials"` // sign in as the client, with no person
	Scopes            []string `json:"scopes"`
	RedirectURL       string   `json:"redirectUri"` // on loopback; default http://127.0.0.1:PORT/callback, on a free port
}

// Check returns what is wrong with c, as far as that shows without starting or contacting anything.
func (c ServerConfig) Check() error {
	_, err := c.link(&LoadOptions{})
	return err
}

// link checks c, and returns the settings of its link with the defaults filled in.
func (c *ServerConfig) link(opts *LoadOptions) (upstream.Config, error) {
	timeout := cmp.Or(c.Timeout, DefaultServerTimeout)
	link := upstream.Config{
		SSE: c.SSE, Version: c.ProtocolVersion, Retry: opts.Retry,
		Timeout: timeout, CallTimeout: cmp.Or(c.CallTimeout, max(defaultCallTimeout, timeout)), IdleTimeout: c.IdleTimeout,
		MaxBytes: cmp.Or(c.MaxResultBytes, opts.MaxResultBytes, 64<<20),
		MaxItems: cmp.Or(c.MaxTools, opts.MaxTools, 10_000),
		MaxPages: cmp.Or(c.MaxPages, opts.MaxPages, 1000),
	}
	switch {
	case c.Err != nil:
		return link, c.Err
	case c.Command == "" && c.URL == "":
		return link, errors.New("it needs a command or a url")
	case c.Command != "" && c.URL != "":
		return link, errors.New("it has both a command and a url")
	case min(link.Timeout, link.CallTimeout, link.IdleTimeout) < 0 || min(link.MaxBytes, link.MaxItems, link.MaxPages) < 0:
		return link, errors.New("a timeout or a limit is negative")
	case c.OAuth != nil && c.OAuth.ClientCredentials && (c.OAuth.ClientID == "" || c.OAuth.ClientSecret == ""):
		return link, errors.New("oauth: clientCredentials needs a clientId and a clientSecret")
	}
	if c.ProtocolVersion != "" {
		if err := wire.CheckVersion(c.ProtocolVersion); err != nil {
			return link, err
		}
	}
	if c.Command != "" {
		link.Process = &proc.Spec{Command: c.Command, Args: c.Args, Dir: c.Dir, Env: proc.Environ(c.InheritAllEnv, c.InheritEnv, c.Env)}
		return link, nil
	}
	link.Header = http.Header{}
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		value := strings.TrimSpace(c.Headers[name])
		if strings.ContainsAny(name, " :") || strings.ContainsAny(name+value, "\r\n\x00") {
			return link, fmt.Errorf("header %q has a character that HTTP does not allow", name)
		}
		link.Header.Set(name, value)
	}
	var err error
	link.URL, err = httpx.ParseURL(c.URL)
	return link, err
}

// secrets returns the values of c that may be secrets.
func (c *ServerConfig) secrets() *httpx.Secrets {
	var secrets httpx.Secrets
	for _, name := range c.InheritEnv {
		secrets.Add("host", name, os.Getenv(name))
	}
	for name, value := range c.Env {
		secrets.Add("env", name, value)
	}
	secrets.AddHeaders(c.Headers)
	if c.OAuth != nil {
		secrets.Add("oauth", "clientSecret", c.OAuth.ClientSecret)
	}
	if u, err := url.Parse(c.URL); err == nil {
		secrets.AddURL(u)
	}
	return &secrets
}
