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
	"github.com/toolmux/toolmux/internal/jsonx/argument"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/names"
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
		return rooted && !slices.Contains(sections, m.Name) && !slices.Contains(configfile.ServerKeys, m.Name) && !isRemark(m.Name)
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
		case isRemark(m.Name):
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
		if isRemark(m.Name) && !rawjson.IsObject(m.Value) {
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

// isRemark reports whether a key is one that people use for a comment or a schema.
func isRemark(key string) bool {
	return key == "comment" || key == "description" || key != "" && strings.Contains("$_/#", key[:1])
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

func (c *Config) checkOverrides() error {
	for _, pattern := range slices.Sorted(maps.Keys(c.Overrides)) {
		o := c.Overrides[pattern]
		if err := o.check(); err != nil {
			return fmt.Errorf("overrides.%s: %w", pattern, err)
		}
		if o.Name != "" && strings.Contains(pattern, "*") {
			return fmt.Errorf(`overrides.%s: a "name" is for one tool, and this is a pattern`, pattern)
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

// Warnings returns what is probably a mistake in the config's rules and overrides, given the
// tools that the toolkit has now: a rule that can never match, or an override that changes nothing.
func (tk *Toolkit) Warnings() (warnings []string) {
	s := tk.snapshot()
	if s.rules != nil {
		for i, r := range s.rules.rules {
			if fault := s.faultOfRule(r, s.rules.rules[:i]); fault != "" {
				warnings = append(warnings, fmt.Sprintf("rule %d %s", r.number, fault))
			}
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(s.config.Overrides)) {
		if fault := s.faultOfOverride(pattern); fault != "" {
			warnings = append(warnings, fmt.Sprintf("the override %q %s", pattern, fault))
		}
	}
	return warnings
}

const noSuchTool = `no tool matches (write "server/tool", with the names that the server itself uses)`

func (s *snapshot) faultOfRule(r *rule, earlier []*rule) string {
	if fault := s.config.Auth.lacks(r.Rule); fault != "" {
		return "can never match: " + fault
	}
	if i := slices.IndexFunc(earlier, func(other *rule) bool { return other.includesTools(r) && other.includes(r) }); i >= 0 {
		return fmt.Sprintf("can never match: rule %d comes first, and decides all its calls", earlier[i].number)
	}
	covered := slices.DeleteFunc(slices.Clone(s.entries), func(e *entry) bool { return !r.coversTool(e, e.info.Hints()) })
	switch {
	case s.mayLackTools(r.Tools):
		return ""
	case len(covered) == 0:
		return "can never match: " + noSuchTool
	}
	for _, name := range slices.Sorted(maps.Keys(r.Arguments)) {
		takes := func(e *entry) bool {
			schema := e.original.InputSchema
			properties := toolschema.Properties(schema)
			return !argument.ListsAll(schema) || properties.Get(argument.NewPath(name, properties).First()) != nil
		}
		if !slices.ContainsFunc(covered, takes) {
			return fmt.Sprintf("can never match for certain: none of its tools has the argument %q", name)
		}
	}
	var first *rule
	for _, e := range covered {
		i := slices.IndexFunc(earlier, func(other *rule) bool { return other.coversTool(e, e.info.Hints()) && other.includes(r) })
		if i < 0 {
			return ""
		}
		first = cmp.Or(first, earlier[i])
	}
	return fmt.Sprintf("can never match: earlier rules, such as rule %d, decide all its calls", first.number)
}

// includesTools reports whether r covers every tool that other does, whatever tools there are.
func (r *rule) includesTools(other *rule) bool {
	is := func(wide, narrow *bool) bool { return wide == nil || narrow != nil && *wide == *narrow }
	uncovered := func(narrow string) bool {
		server, tool, _ := strings.Cut(narrow, "/")
		asTool := ToolInfo{Name: narrow}
		if server != narrow {
			asTool = ToolInfo{Server: server, OriginalName: tool}
		}
		return !slices.ContainsFunc(r.Tools, asTool.matches)
	}
	return (r.Tools == nil || slices.Contains(r.Tools, "*") || other.Tools != nil && !slices.ContainsFunc(other.Tools, uncovered)) &&
		is(r.ReadOnly, other.ReadOnly) && is(r.Destructive, other.Destructive) && is(r.Idempotent, other.Idempotent) && is(r.OpenWorld, other.OpenWorld)
}

// includes reports whether r matches every caller and all the arguments that other does.
func (r *rule) includes(other *rule) bool {
	covers := func(wide, narrow []string) bool {
		return wide == nil || narrow != nil && !slices.ContainsFunc(narrow, func(pattern string) bool { return !matchesAny(wide, pattern) })
	}
	texts := func(values []any) (texts []string) {
		for _, value := range values {
			texts = append(texts, string(encodeIfSet(value)))
		}
		return texts
	}
	for name, values := range r.Arguments {
		if !covers(texts(values), texts(other.Arguments[name])) {
			return false
		}
	}
	return (covers(r.Callers, other.Callers) || slices.Contains(r.Callers, "*")) && covers(r.Groups, other.Groups)
}

// lacks says which of a rule's callers and groups nobody can be, as far as the section tells.
func (c *AuthConfig) lacks(r *Rule) string {
	if c == nil || c.Callers == nil || c.OIDC != nil { // the host or the issuer names callers
		return ""
	}
	for name, caller := range c.Callers {
		if (&rule{Rule: r}).coversCaller(&Caller{Name: name, Groups: caller.Groups}) {
			return ""
		}
	}
	if r.Callers == nil && r.Groups == nil {
		return ""
	}
	return `no caller in the auth section fits its "callers" and "groups"`
}

// mayLackTools reports whether the patterns, or nil for all, may mean tools of a source that has listed none.
func (s *snapshot) mayLackTools(patterns []string) bool {
	return slices.ContainsFunc(s.mounts, func(m *mount) bool {
		return m.name != "" && len(m.source.tools()) == 0 && (patterns == nil || reachServer(patterns, m.name))
	})
}

// reachServer reports whether any of the patterns can match a tool of a server.
func reachServer(patterns []string, server string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		for i := range len(pattern) {
			if pattern[i] == '/' && names.Match(pattern[:i], server) {
				return true
			}
		}
		return pattern == "*"
	})
}

func (s *snapshot) faultOfOverride(pattern string) string {
	o := s.config.Overrides[pattern]
	covered := slices.DeleteFunc(slices.Clone(s.entries), func(e *entry) bool { return !e.original.matches(pattern) })
	switch {
	case s.mayLackTools([]string{pattern}):
		return ""
	case len(covered) == 0:
		return "changes nothing: " + noSuchTool
	case o.Name != "" && covered[0].info.Name != o.Name:
		return fmt.Sprintf("gives a name that is taken, so the tool is called %s", covered[0].info.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Arguments)) {
		takes := func(e *entry) bool {
			_, declared := argument.Declared(name, toolschema.Properties(e.original.InputSchema))
			return declared || !argument.ListsAll(e.original.InputSchema)
		}
		if !slices.ContainsFunc(covered, takes) {
			return fmt.Sprintf("names the argument %q, which none of its tools has", name)
		}
	}
	return ""
}
