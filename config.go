package toolmux

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// Config is what a config file holds. Every part is optional.
type Config struct {
	MCPServers map[string]ServerConfig  `json:"-"`
	Skills     []string                 `json:"skills" config:"path"`
	Builtins   *BuiltinOptions          `json:"builtins"`
	HTTP       map[string]HTTPConfig    `json:"http"`
	OpenAPI    map[string]OpenAPIConfig `json:"openapi"`
	Agents     map[string]AgentConfig   `json:"agents"`
	LLM        *LLMConfig               `json:"llm"`
	MCPServer  *MCPServeConfig          `json:"mcpServer"`
	A2A        *A2AConfig               `json:"a2a"`
	Auth       *AuthConfig              `json:"auth"`
	Tokens     *TokenConfig             `json:"tokens"`
	Limits     *LimitsConfig            `json:"limits"`

	// Overrides changes the tools that each pattern matches, as [Wrap] does. Patterns are as in [Caller].
	Overrides map[string]Override `json:"overrides"`
	Rules     []Rule              `json:"rules"`
	Audit     *AuditConfig        `json:"audit"`

	// NoMCPServer tells "mcpServer": false from an absent section.
	NoMCPServer bool `json:"-"`
	// Files lists the files that the config depends on: the config files, and those
	// that they take variables from, even if missing. Watch them to reload.
	Files []string `json:"-"`
	// Warnings says what was passed over, or read in a way that may not have been meant.
	Warnings []string `json:"-"`
}

// ReadConfig reads config files: toolmux's own, or those of other MCP clients, in
// JSON with comments, TOML or YAML. It expands variables and resolves relative paths,
// and starts and contacts nothing.
//
// A later file's server, HTTP tool, document or agent replaces an earlier one of
// the same name. Skills and rules add up, and any other section is replaced whole. A bad
// server entry is no error here: it has an Err, and fails alone when loaded.
func ReadConfig(paths ...string) (*Config, error) {
	c := &Config{MCPServers: map[string]ServerConfig{}}
	for _, path := range paths {
		f, err := configfile.Open(path)
		if err != nil {
			return nil, err
		}
		c.Files = append(c.Files, path)
		if err := c.add(f); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return c, nil
}

// ParseConfig is [ReadConfig] for the content of one file. Relative paths stay as they are.
func ParseConfig(data []byte) (*Config, error) {
	f, err := configfile.Parse(data, "")
	if err != nil {
		return nil, err
	}
	c := &Config{MCPServers: map[string]ServerConfig{}}
	if err := c.add(f); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) add(f *configfile.File) error {
	servers, rooted := f.Servers()
	sections := configfile.Keys(reflect.TypeFor[Config]())
	// A file with keys that are not ours may be another program's, whose sections only sound like ours.
	shared := f.Dialect.Settings || slices.ContainsFunc(f.Root, func(m rawjson.Member) bool {
		return rooted && !slices.Contains(sections, m.Name) && !slices.Contains(configfile.ServerKeys, m.Name) && !configfile.IsRemark(m.Name)
	})
	seen := map[string]bool{}
	for _, m := range f.Root {
		var err error
		bare := !rooted && !f.Dialect.Settings
		switch section := slices.Contains(sections, m.Name); {
		case configfile.HoldsServers(m):
			if !rawjson.IsObject(m.Value) && !rawjson.IsNull(m.Value) {
				err = fmt.Errorf("%s: must be an object, with a key for each server", m.Name)
			}
		case bare && configfile.IsServer(m.Value) && (!section || !readsAsSection(f, m)):
			servers = append(servers, m)
		case section && seen[m.Name]:
			err = fmt.Errorf("the section %q is given twice", m.Name)
		case section:
			err, seen[m.Name] = c.addSection(f, m, shared), true
		case configfile.IsRemark(m.Name):
		default:
			err = checkRootKey(f, m, sections, rooted)
			if bare && rawjson.IsObject(m.Value) {
				servers = append(servers, m)
			} else if !f.Dialect.Settings && configfile.IsServer(m.Value) {
				c.warn("%q looks like a server, but is outside the list of servers", m.Name)
			}
		}
		if err != nil {
			return err
		}
	}
	f.BeginServers()
	policy, names := f.Policy(), map[string]bool{}
	for _, m := range servers {
		if configfile.IsRemark(m.Name) && !rawjson.IsObject(m.Value) {
			continue
		}
		if names[m.Name] {
			c.warn("the server %q is given twice; the later one is used", m.Name)
		}
		c.MCPServers[strings.Clone(m.Name)], names[m.Name] = readServer(f, policy, m), true
	}
	c.Files, c.Warnings = append(c.Files, f.Read...), append(c.Warnings, f.Warnings...)
	return nil
}

// readServer returns what an entry says. Its first fault is the server's Err.
func readServer(f *configfile.File, policy *configfile.Policy, m rawjson.Member) (c ServerConfig) {
	untagged := map[string]any{"timeout": &c.Timeout, "callTimeout": &c.CallTimeout, "idleTimeout": &c.IdleTimeout, "prefix": &c.Prefix, "protocolVersion": &c.ProtocolVersion}
	keys := slices.Concat(slices.Sorted(maps.Keys(untagged)), configfile.Keys(reflect.TypeFor[ServerConfig]()), []string{"oauth"})
	s := f.Server(policy, m, keys, func(m rawjson.Member) error {
		switch {
		case m.Name == "oauth":
			c.OAuth = cmp.Or(c.OAuth, &OAuthConfig{})
			return c.OAuth.read(f, m)
		case untagged[m.Name] != nil:
			return f.Decode(m.Name, m.Value, untagged[m.Name], "")
		}
		return f.DecodeField("", m, &c)
	})
	c.Command, c.Args, c.Dir, c.Env, c.InheritEnv, c.InheritAllEnv = s.Command, s.Args, s.Dir, s.Env, s.InheritEnv, s.InheritAllEnv
	c.URL, c.Headers, c.SSE = s.URL, s.Headers, s.SSE
	c.Disabled, c.Tools, c.Err = s.Disabled, s.Tools, s.Err
	if box := s.Sandbox; box != nil {
		c.Sandbox = &SandboxConfig{Read: box.Read, Write: box.Write, Network: box.Network, denyRead: box.DenyRead, denyWrite: box.DenyWrite}
	}
	return c
}

// read reads the key oauth of a server: a boolean, or an object in any client's spelling.
func (c *OAuthConfig) read(f *configfile.File, m rawjson.Member) (first error) {
	readSwitch := func(m rawjson.Member) error {
		var on bool
		err := f.Decode(m.Name, m.Value, &on, "")
		c.Disabled = !on
		return err
	}
	o, _ := rawjson.ParseObject(m.Value)
	if o == nil {
		return readSwitch(m)
	}
	keys := configfile.Keys(reflect.TypeFor[OAuthConfig]())
	for _, field := range o {
		var err error
		switch key, near := configfile.Fold(field.Name), configfile.Near(field.Name, keys); {
		case key == "enabled":
			err = readSwitch(field)
		case near == "scopes" && field.Value[0] == '"':
			var scopes string
			err = f.Decode(field.Name, field.Value, &scopes, "")
			c.Scopes = strings.Fields(scopes)
		case near != "":
			if key == configfile.Fold(near) {
				field.Name = near
			}
			err = f.DecodeField(m.Name, field, c)
		}
		first = cmp.Or(first, err)
	}
	return first
}

// checkRootKey refuses an unknown root key that was meant as one of ours.
func checkRootKey(f *configfile.File, m rawjson.Member, sections []string, rooted bool) error {
	near := configfile.Near(m.Name, sections)
	if !rooted {
		near = cmp.Or(configfile.Near(m.Name, configfile.ServerKeys), near)
	}
	if o, _ := rawjson.ParseObject(m.Value); o.Get("callers") != nil {
		return configfile.Mistyped(m.Name, "auth")
	}
	if m.Name == "callers" || m.Name == "oidc" && !f.Dialect.Settings { // passed over, it would leave the gateway open
		return fmt.Errorf(`%q belongs inside "auth"`, m.Name)
	}
	if near == "" || f.Dialect.Settings || m.Name == "agent" { // several clients have that one
		return nil
	}
	return configfile.Mistyped(m.Name, near)
}

// readsAsSection tells a section from a server of the same name in a bare map.
func readsAsSection(f *configfile.File, m rawjson.Member) bool {
	o, _ := rawjson.ParseObject(m.Value)
	return o.Get("command") == nil && o.Get("type") == nil && m.Name != "http" && m.Name != "openapi" && m.Name != "agents" && hasOurKeys(f, m)
}

// hasOurKeys reports whether a section, valid or not, has a key of the section of that name.
func hasOurKeys(f *configfile.File, m rawjson.Member) bool {
	trial := *f
	trial.Matched = 0
	err := trial.DecodeField("", m, &Config{})
	return err == nil || trial.Matched > 1 // the section's own name is one
}

// addSection reads one of our sections. In a shared file it may be another program's.
// Those that narrow what is served are never passed over in silence.
func (c *Config) addSection(f *configfile.File, m rawjson.Member, shared bool) error {
	value := string(m.Value)
	switch {
	case m.Name == "auth" && value == "false" && !f.Dialect.Settings:
		c.Auth = &AuthConfig{Disabled: true}
		return nil
	case m.Name == "auth" && shared && (!rawjson.IsObject(m.Value) || !hasOurKeys(f, m)):
		c.Auth = &AuthConfig{foreign: true}
		c.warn("%v", errForeignAuth)
		return nil
	case m.Name == "auth" && !rawjson.IsObject(m.Value):
		return errors.New("auth: must be an object or false")
	case m.Name == "auth":
	case (m.Name == "overrides" || m.Name == "rules" || m.Name == "audit") && (!shared || mayBeOurs(f, m)):
	case m.Name == "mcpServer":
		c.NoMCPServer = value == "false"
	case f.Dialect.Settings:
		c.warn("the section %q is taken to be %s's own, and passed over", m.Name, f.Dialect.Name)
		return nil
	case shared && !hasOurKeys(f, m) && (m.Name != "skills" || value[0] != '['):
		c.warn("the section %q is taken to be another program's, and passed over", m.Name)
		return nil
	}
	f.SameForAll = !slices.Contains([]string{"http", "openapi", "agents", "overrides"}, m.Name)
	defer func() { f.SameForAll = false }()
	skills, rules := c.Skills, c.Rules
	if m.Name == "rules" {
		c.Rules = nil
	}
	if err := f.DecodeField("", m, c); err != nil {
		return err
	}
	switch {
	case m.Name == "skills" && value != "null":
		c.Skills = append(skills, c.Skills...)
	case m.Name == "builtins" && c.Builtins != nil:
		c.Builtins.Root = cmp.Or(c.Builtins.Root, f.Project)
		if string(f.Root.Object("builtins").Get("sandbox")) == "false" {
			c.Builtins.Sandbox = &SandboxConfig{Disabled: true}
		}
	case m.Name == "auth":
		return c.Auth.check()
	case m.Name == "overrides":
		return cmp.Or(c.readArgumentValues(f, m.Value), c.checkOverrides())
	case m.Name == "limits":
		return c.Limits.check()
	case m.Name == "audit":
		return c.Audit.check()
	case m.Name == "rules":
		return c.addRules(f, rules)
	}
	return nil
}

// mayBeOurs is hasOurKeys, but for a list it is enough that one item has our keys.
func mayBeOurs(f *configfile.File, m rawjson.Member) bool {
	items, _ := rawjson.ParseArray(m.Value)
	return hasOurKeys(f, m) || slices.ContainsFunc(items, func(item json.RawMessage) bool {
		return hasOurKeys(f, rawjson.Member{Name: m.Name, Value: rawjson.Array(item)})
	})
}

// addRules expands the variables in the patterns of the rules that have just been read,
// and puts them after those of earlier files.
func (c *Config) addRules(f *configfile.File, earlier []Rule) (err error) {
	for i, rule := range c.Rules {
		for name, values := range rule.Arguments {
			for j, value := range values {
				if text, ok := value.(string); ok {
					values[j], err = f.ExpandPath(text)
				}
				if err != nil {
					return fmt.Errorf("rules[%d].arguments.%s: %w", i, name, err)
				}
			}
		}
	}
	_, err = newRuleSet(c.Rules)
	c.Rules = append(earlier, c.Rules...)
	return err
}

// readArgumentValues sets the fixed and default values of an overrides section from its text,
// so that numbers stay exact and null is a value, and expands the variables in their strings.
func (c *Config) readArgumentValues(f *configfile.File, section json.RawMessage) error {
	overrides, _ := rawjson.ParseObject(section)
	for _, o := range overrides {
		arguments := overrides.Object(o.Name).Object("arguments")
		for _, m := range arguments {
			a, written := c.Overrides[o.Name].Arguments[m.Name], arguments.Object(m.Name)
			var err error
			if fixed := written.Get("fixed"); fixed != nil {
				f.SameForAll, a.written = false, bytes.Clone(fixed)
				a.Fixed, err = rawjson.EditStrings(a.written, f.Expand)
			}
			if value := written.Get("default"); err == nil && !rawjson.IsNull(value) {
				f.SameForAll = true // every caller sees it in the schema
				a.Default, err = rawjson.EditStrings(bytes.Clone(value), f.Expand)
			}
			if err != nil {
				return fmt.Errorf("overrides.%s.arguments.%s: %w", o.Name, m.Name, err)
			}
			c.Overrides[o.Name].Arguments[m.Name] = a
		}
	}
	return nil
}

func (c *Config) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

// UnmarshalJSON is [ParseConfig], so it expands variables and reads durations as milliseconds.
func (c *Config) UnmarshalJSON(data []byte) error {
	if rawjson.IsNull(data) {
		return nil
	}
	parsed, err := ParseConfig(bytes.Clone(data))
	if err == nil {
		*c = *parsed
	}
	return err
}

// UnmarshalJSON reads one entry of mcpServers as [ParseConfig] does. A fault of the entry is an error here.
func (c *ServerConfig) UnmarshalJSON(data []byte) error {
	if rawjson.IsNull(data) {
		return nil
	}
	config, err := ParseConfig(fmt.Appendf(nil, `{"mcpServers":{"server":%s}}`, data))
	if err != nil {
		return err
	}
	*c = config.MCPServers["server"]
	return c.Err
}

// UnmarshalJSON reads the tool as a config file has it, with durations in milliseconds. It expands no variables.
func (c *HTTPConfig) UnmarshalJSON(data []byte) error { return configfile.Unmarshal("http", data, c) }

// UnmarshalJSON reads the document as a config file has it, with durations in milliseconds. It expands no variables.
func (c *OpenAPIConfig) UnmarshalJSON(data []byte) error {
	return configfile.Unmarshal("openapi", data, c)
}

// UnmarshalJSON reads the agent as a config file has it, with durations in milliseconds. It expands no variables.
func (c *AgentConfig) UnmarshalJSON(data []byte) error {
	return configfile.Unmarshal("agents", data, c)
}

// UnmarshalJSON reads the section as a config file has it, with durations in milliseconds. It expands no variables.
func (c *LLMConfig) UnmarshalJSON(data []byte) error { return configfile.Unmarshal("llm", data, c) }

// UnmarshalJSON reads the section as a config file has it, with durations in milliseconds. It expands no variables.
func (c *MCPServeConfig) UnmarshalJSON(data []byte) error {
	return configfile.Unmarshal("mcpServer", data, c)
}

// UnmarshalJSON reads the section as a config file has it, with durations in milliseconds. It expands no variables.
func (c *A2AConfig) UnmarshalJSON(data []byte) error { return configfile.Unmarshal("a2a", data, c) }

// LimitsConfig bounds what a served toolkit holds at once for one caller. A caller's share
// shrinks by half of what the others hold, so all together have about twice as much.
// Past its share, a caller waits briefly or is refused. 0 means the default.
type LimitsConfig struct {
	// Calls is the most calls in flight, and apart from those the most open streams; default 2,000.
	Calls int64 `json:"calls"`
	// Bytes bounds the requests in flight, and apart from those the results that have not
	// been read; default 64 MiB. One message may be larger.
	Bytes int64 `json:"bytes"`
}

func (c *LimitsConfig) check() error {
	if c != nil && (min(c.Calls, c.Bytes) < 0 || max(c.Calls, c.Bytes) > 1<<50) {
		return errors.New("limits: calls and bytes must be from 0 to 2^50")
	}
	return nil
}

func (c *LimitsConfig) apply(budgets budget.Set) {
	c = cmp.Or(c, &LimitsConfig{})
	budgets.SetLimits(c.Calls, c.Bytes)
}

// AuditConfig is the audit section of a config: a file that gets a line of JSON for each
// [Event] but a question. While the file can't be written, calls are refused.
type AuditConfig struct {
	File string `json:"file" config:"path"` // created with mode 0600; it may be rotated at any time

	// Arguments and Results add those to the lines, each cut at MaxBytes; default 4,096.
	// Arguments also adds the text of errors and questions, which may quote them.
	Arguments bool `json:"arguments"`
	Results   bool `json:"results"`
	MaxBytes  int  `json:"maxBytes"`
}

func (c *AuditConfig) check() error {
	if c != nil && (c.File == "" || c.MaxBytes < 0) {
		return errors.New(`audit: it needs a "file", and no "maxBytes" below 0`)
	}
	return nil
}
