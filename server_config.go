package toolmux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/proc"
)

// DefaultServerTimeout is the Timeout of a [ServerConfig] that sets none.
const DefaultServerTimeout = 30 * time.Second

const defaultCallTimeout = 5 * time.Minute

// ServerConfig says how to reach one MCP server: by Command, by URL, or as a Server in this process. Its values
// are used as they are; [ReadConfig] has already expanded variables in them.
type ServerConfig struct {
	Command       string
	Args          []string
	Dir           string
	Env           map[string]string
	InheritEnv    []string // the host's variables that the child gets besides the usual few
	InheritAllEnv bool
	Sandbox       *SandboxConfig // confines the process; nil leaves it the rights of the host

	URL     string
	Headers map[string]string
	SSE     bool         // speak HTTP+SSE at once; otherwise it is the fallback
	OAuth   *OAuthConfig // nil signs in as the server asks
	// HTTPClient makes the requests to a remote server. Each has the context values of its
	// call or, if it belongs to none, of the call that started the instance.
	HTTPClient *http.Client `json:"-"`

	// Server is an SDK server in this process, with its tools, resources and prompts.
	// Each instance is one session of it, whose handlers can use [CallerFrom].
	Server *mcp.Server `json:"-"`

	// Instance says who has an instance of the server, which is one process or session, to themselves:
	//
	//   - "auto", the default: each MCP client that declares elicitation, sampling or roots.
	//     A caller's other clients, and its calls from Go, share one.
	//   - "session": each MCP client.
	//   - "caller": each caller.
	//   - "shared": nobody. This is for a server that holds a port or a lock.
	Instance string `json:"instance"`
	// MaxInstances is how many there can be. The default is 32 processes, or 10,000 sessions.
	MaxInstances int `json:"maxInstances"`
	// ForCaller returns the settings of one caller's instance, as that starts. It gets a copy of
	// these. It can change how the server is reached, but not Instance, Prefix or Tools. The server
	// does not start at the load: each caller lists it through its own instance.
	ForCaller func(context.Context, Caller, ServerConfig) (ServerConfig, error) `json:"-"`

	Disabled        bool
	Timeout         time.Duration // for connect and list together; default 30 s
	CallTimeout     time.Duration // a call's longest silence; default 5 minutes, or Timeout if longer
	MaxCallTime     time.Duration `json:"maxCallTime"` // a call's longest time in all, whatever progress it reports; default none
	IdleTimeout     time.Duration // ends an instance that has had no call; default 30 minutes for a caller's, and none for a session's or the load's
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
		Timeout: timeout, CallTimeout: cmp.Or(c.CallTimeout, max(defaultCallTimeout, timeout)), MaxCallTime: c.MaxCallTime,
		MaxBytes: cmp.Or(c.MaxResultBytes, opts.MaxResultBytes, 64<<20),
		MaxItems: cmp.Or(c.MaxTools, opts.MaxTools, 10_000),
		MaxPages: cmp.Or(c.MaxPages, opts.MaxPages, 1000),
	}
	switch {
	case c.Err != nil:
		return link, c.Err
	case c.Command == "" && c.URL == "" && c.Server == nil && c.ForCaller == nil:
		return link, errors.New("it needs a command or a url")
	case c.Server != nil && c.Command+c.URL != "":
		return link, errors.New("it has both a Server and a command or a url")
	case c.Command != "" && c.URL != "":
		return link, errors.New("it has both a command and a url")
	case (c.URL != "" || c.Server != nil) && c.Sandbox.spec() != nil:
		return link, errors.New("only a local server can have a sandbox, and this one has a url or runs in this process")
	case min(link.Timeout, link.CallTimeout, c.MaxCallTime, c.IdleTimeout) < 0 || min(link.MaxBytes, link.MaxItems, link.MaxPages, c.MaxInstances) < 0:
		return link, errors.New("a timeout or a limit is negative")
	}
	if err := c.checkInstance(); err != nil {
		return link, err
	}
	if err := c.checkOAuth(); err != nil {
		return link, fmt.Errorf("oauth: %w", err)
	}
	if c.ProtocolVersion != "" {
		if err := wire.CheckVersion(c.ProtocolVersion); err != nil {
			return link, err
		}
	}
	if c.Command != "" {
		link.Process = &proc.Spec{Command: c.Command, Args: c.Args, Dir: c.Dir, Env: proc.Environ(c.InheritAllEnv, c.InheritEnv, c.Env), Sandbox: c.Sandbox.spec()}
		return link, link.Process.Sandbox.Check()
	}
	if c.URL == "" {
		link.InProcess = c.Server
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
