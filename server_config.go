package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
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

// A serverEntry reads one server of a config file, once [configfile.File.Entry] has put it in toolmux's spelling.
type serverEntry struct {
	ServerConfig
	file    *configfile.File
	kind    string // its "type"
	filter  configfile.Filter
	envFile string
	sandbox rawjson.Object // the keys that speak of it
	unset   []string       // the variables that are null in env
}

// readServer returns what an entry says. Its first fault is the server's Err.
func readServer(f *configfile.File, policy *configfile.Policy, m rawjson.Member) ServerConfig {
	e := &serverEntry{file: f}
	e.Dir, e.Disabled = f.Project, policy.Disables(m)
	warnings := f.Warnings
	entry, err := f.Entry(m)
	e.Err = err
	for _, member := range entry {
		e.read(member)
	}
	policy.Narrow(m.Name, &e.filter)
	e.Tools = e.filter.Map()
	if e.Disabled {
		e.Err, f.Warnings = nil, warnings
		return e.ServerConfig
	}
	e.fail("envFile", e.readEnvFile())
	e.Err = cmp.Or(e.Err, e.readSandbox(), e.settle())
	return e.ServerConfig
}

func (e *serverEntry) fail(key string, err error) {
	if err != nil && e.Err == nil {
		e.Err = fmt.Errorf("%s: %w", key, err)
	}
}

// guardedKeys are, with those of ServerConfig's tags, the keys whose misspelling is an error.
// Other unknown keys are some client's own.
var guardedKeys = []string{
	"command", "args", "env", "environment", "envFile", "inheritEnv", "headers", "enabled", "disabled", "timeout", "callTimeout",
	"idleTimeout", "prefix", "protocolVersion", "tools", "includeTools", "excludeTools", "enabledTools", "disabledTools",
	"sandbox", "sandboxEnabled",
}

// read reads one key. A field of ServerConfig that has a json tag needs no case here.
func (e *serverEntry) read(m rawjson.Member) {
	switch m.Name {
	case "type":
		e.kind = configfile.Fold(decodeAs[string](e, m, "literal"))
	case "command":
		e.readCommand(m)
	case "args":
		e.Args = append(e.Args, e.words(m)...)
	case "cwd":
		e.Dir = cmp.Or(decodeAs[string](e, m, "path"), e.Dir)
	case "env":
		e.readPairs(m, &e.Env, e.file.ExpandPath)
	case "envFile":
		e.envFile = decodeAs[string](e, m, "file")
	case "sandbox", "sandboxEnabled":
		e.sandbox = append(e.sandbox, m)
	case "inheritEnv":
		e.readInherited(m)
	case "url":
		e.URL = decodeAs[string](e, m, "")
	case "headers":
		e.readPairs(m, &e.Headers, e.file.Expand)
	case "envHttpHeaders": // Codex leaves out a header whose variable is not set
		for header, name := range decodeAs[map[string]string](e, m, "literal") {
			if value := os.Getenv(name); value != "" {
				setPair(&e.Headers, header, value)
			}
		}
	case "oauth":
		e.readOAuth(m)
	case "enabled", "disabled":
		if on := decodeAs[*bool](e, m, ""); on != nil && *on == (m.Name == "disabled") {
			e.Disabled = true
		}
	case "timeout":
		e.Timeout = decodeAs[time.Duration](e, m, "")
	case "callTimeout":
		e.CallTimeout = decodeAs[time.Duration](e, m, "")
	case "idleTimeout":
		e.IdleTimeout = decodeAs[time.Duration](e, m, "")
	case "prefix":
		e.Prefix = decodeAs[*string](e, m, "")
	case "protocolVersion":
		e.ProtocolVersion = decodeAs[string](e, m, "")
	case "tools":
		e.readTools(m)
	case "includeTools":
		e.filter.Allow(decodeAs[[]string](e, m, "literal"))
	case "excludeTools":
		e.filter.Deny(decodeAs[[]string](e, m, "literal")...)
	default:
		key, tagged := configfile.Fold(m.Name), configfile.Keys(reflect.TypeFor[ServerConfig]())
		if slices.Contains(tagged, m.Name) {
			e.Err = cmp.Or(e.Err, e.file.DecodeField("", m, &e.ServerConfig))
		} else if near := configfile.Near(m.Name, slices.Concat(guardedKeys, tagged)); near != "" && !isRemark(m.Name) {
			e.Err = cmp.Or(e.Err, configfile.Mistyped(m.Name, near))
		} else if strings.HasSuffix(key, "tools") && !strings.Contains(key, "approve") && m.Value[0] == '[' {
			e.fail(m.Name, errors.New(`this looks like a tool filter that toolmux does not know; write it as "tools"`))
		}
	}
}

func decodeAs[T any](e *serverEntry, m rawjson.Member, tag string) (value T) {
	e.Err = cmp.Or(e.Err, e.file.Decode(m.Name, m.Value, &value, tag))
	return value
}

// text reads a string, or the number or boolean that some files have in its place.
func (e *serverEntry) text(key string, value json.RawMessage, expand func(string) (string, error)) string {
	if strings.ContainsRune("[{n", rune(value[0])) {
		e.fail(key, errors.New("must be a string"))
	}
	if value[0] != '"' {
		return string(value)
	}
	text, err := expand(rawjson.Unquote(value))
	e.fail(key, err)
	return text
}

func (e *serverEntry) words(m rawjson.Member) (words []string) {
	for i, item := range decodeAs[[]json.RawMessage](e, m, "") {
		words = append(words, e.text(fmt.Sprintf("%s[%d]", m.Name, i), item, e.file.ExpandPath))
	}
	return words
}

func (e *serverEntry) readCommand(m rawjson.Member) {
	// Cursor takes a whole command line. A path may hold spaces, so only a plain name is cut from what follows it.
	line := rawjson.Unquote(m.Value)
	if words := strings.Fields(line); len(words) > 1 && !strings.ContainsAny(words[0], `/\${`) && !strings.ContainsAny(line, `"'`) {
		m.Value, _ = json.Marshal(words)
	} else if m.Value[0] != '[' {
		e.Command = decodeAs[string](e, m, "file")
		return
	}
	if words := e.words(m); len(words) > 0 {
		e.Command, e.Args = words[0], slices.Concat(words[1:], e.Args)
	}
}

func (e *serverEntry) readPairs(m rawjson.Member, dst *map[string]string, expand func(string) (string, error)) {
	pairs, err := rawjson.ParseObject(m.Value)
	if err != nil {
		e.fail(m.Name, errors.New("must be an object"))
	}
	for _, pair := range pairs {
		if !rawjson.IsNull(pair.Value) {
			setPair(dst, strings.Clone(pair.Name), e.text(m.Name+"."+pair.Name, pair.Value, expand))
		} else if dst == &e.Env {
			e.unset = append(e.unset, pair.Name)
		}
	}
}

func setPair(dst *map[string]string, name, value string) {
	if *dst == nil {
		*dst = map[string]string{}
	}
	(*dst)[name] = value
}

func (e *serverEntry) readInherited(m rawjson.Member) {
	if m.Value[0] == 't' || m.Value[0] == 'f' {
		e.InheritAllEnv = m.Value[0] == 't'
		return
	}
	for _, item := range decodeAs[[]json.RawMessage](e, m, "") {
		if o, _ := rawjson.ParseObject(item); o != nil { // Codex's long form
			item = o.Get("name")
		}
		e.InheritEnv = append(e.InheritEnv, decodeAs[string](e, rawjson.Member{Name: m.Name, Value: item}, "literal"))
	}
}

func (e *serverEntry) readEnvFile() error {
	if e.envFile == "" {
		return nil
	}
	env, err := e.file.EnvFile(e.envFile)
	if err != nil {
		return err
	}
	for _, name := range e.unset {
		delete(env, name)
	}
	maps.Copy(env, e.Env)
	e.Env = env
	return nil
}

func (e *serverEntry) readSandbox() error {
	s, err := e.file.Sandbox(e.sandbox, e.Dir)
	if s != nil {
		e.Sandbox = &SandboxConfig{Read: s.Read, Write: s.Write, Network: s.Network, denyRead: s.DenyRead, denyWrite: s.DenyWrite}
	}
	return err
}

func (e *serverEntry) readTools(m rawjson.Member) {
	if m.Value[0] == '[' {
		e.filter.Allow(decodeAs[[]string](e, m, "literal"))
		return
	}
	var allowed []string
	for name, value := range decodeAs[map[string]json.RawMessage](e, m, "") {
		// Codex keeps a table of settings for each tool here.
		switch settings, _ := rawjson.ParseObject(value); {
		case string(value) == "true":
			allowed = append(allowed, name)
		case string(value) == "false" || string(settings.Get("enabled")) == "false" || settings.True("disabled"):
			e.filter.Deny(name)
		case settings == nil:
			e.fail("tools", errors.New("each value must be true or false"))
		}
	}
	if allowed != nil {
		e.filter.Allow(allowed)
	}
}

func (e *serverEntry) readOAuth(m rawjson.Member) {
	o, _ := rawjson.ParseObject(m.Value)
	e.OAuth = cmp.Or(e.OAuth, &OAuthConfig{})
	if o == nil {
		e.OAuth.Disabled = !decodeAs[bool](e, m, "")
	}
	keys := configfile.Keys(reflect.TypeFor[OAuthConfig]())
	for _, field := range o {
		switch key, near := configfile.Fold(field.Name), configfile.Near(field.Name, keys); {
		case key == "enabled":
			e.OAuth.Disabled = !decodeAs[bool](e, field, "")
		case near == "scopes" && field.Value[0] == '"':
			e.OAuth.Scopes = strings.Fields(decodeAs[string](e, field, ""))
		case near != "":
			if key == configfile.Fold(near) {
				field.Name = near
			}
			e.Err = cmp.Or(e.Err, e.file.DecodeField(m.Name, field, e.OAuth))
		}
	}
}

// settle picks the transport, and checks that the entry has what that needs.
func (e *serverEntry) settle() error {
	e.Command, e.URL = strings.TrimSpace(e.Command), strings.TrimSpace(e.URL)
	remote := e.URL != ""
	switch e.kind {
	case "stdio", "local":
		remote = false
	case "remote", "http", "streamablehttp", "streamable", "sse":
		remote, e.SSE = true, e.kind == "sse"
	case "":
		if remote && e.Command != "" {
			return errors.New(`it has both "command" and "url"; remove one, or say which with "type"`)
		}
		if !remote && e.Command == "" {
			return errors.New(`it needs a "command" or a "url"`)
		}
	default:
		return fmt.Errorf(`the type %q is not supported; use "stdio", "http" or "sse"`, e.kind)
	}
	if remote {
		e.Command, e.Args, e.Dir = "", nil, ""
		if u, err := url.Parse(e.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New(`a remote server needs a "url" that starts with http:// or https://`)
		}
		return nil
	}
	e.URL = ""
	if e.Command == "" {
		return errors.New(`a local server needs a "command"`)
	}
	if filepath.IsAbs(e.Dir) && !filepath.IsAbs(e.Command) && filepath.Base(e.Command) != e.Command {
		e.Command = filepath.Join(e.Dir, e.Command)
	}
	return nil
}
