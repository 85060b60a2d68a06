package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/ask/webhook"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/argument"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/names"
)

// ErrDenied is in the [Result.Err] of a call that a [Rule] has denied, or that was not approved.
var ErrDenied = errors.New("denied")

// A Rule allows a call, denies it, or asks first. Of [Config.Rules], the first whose
// conditions all hold decides; with none, the call runs. A nil condition always holds.
// Rules judge each call on every route, after the middleware and just before the tool.
type Rule struct {
	Tools   []string `json:"tools"`   // patterns as in [Caller]
	Callers []string `json:"callers"` // names, in which * stands for any text
	Groups  []string `json:"groups"`  // the caller is in one of them

	// These compare the tool's [Hints], so a tool with no annotations is not ReadOnly.
	ReadOnly    *bool `json:"readOnly"`
	Destructive *bool `json:"destructive"`
	Idempotent  *bool `json:"idempotent"`
	OpenWorld   *bool `json:"openWorld"`

	// Arguments gives the values of each named argument: strings in which * stands for any
	// text, whole numbers or booleans. A name such as "body.repo" reaches into an object.
	//
	// It fails closed. Where servers could differ on what they read, the call gets the
	// strictest outcome that any reading would: for an argument that is missing, repeated or
	// of another type, that matches only in another case or encoding, or that has ".." in a path.
	Arguments map[string][]any `json:"arguments"`

	Action  RuleAction `json:"action"`
	Message string     `json:"message" config:"literal"` // for the model that is denied, or the person who is asked
	Webhook *Webhook   `json:"webhook"`                  // for RuleAsk, it decides in place of the client
}

// A RuleAction says what a [Rule] does with a call.
type RuleAction string

// The actions of a rule.
const (
	RuleAllow RuleAction = "allow"
	RuleDeny  RuleAction = "deny"
	RuleAsk   RuleAction = "ask" // run it if it is approved; with nobody to ask, deny it
)

// A Webhook is an HTTP service that approves calls. It is sent a JSON object with id, caller,
// tool and arguments, and answers 200 with {"action": "accept" or "decline", "by": who}.
// Anything else denies the call.
type Webhook struct {
	URL     string            `json:"url"` // https, or http on loopback
	Headers map[string]string `json:"headers"`
	Timeout time.Duration     `json:"timeout"` // default 5 minutes
}

// A ruleSet is the rules of one config, ready for use.
type ruleSet struct{ rules []*rule }

type rule struct {
	*Rule
	number   int // from 1, as people count them
	patterns map[string][]argument.Pattern
}

// newRuleSet checks the rules. It returns nil for none.
func newRuleSet(rules []Rule) (*ruleSet, error) {
	if len(rules) == 0 {
		return nil, nil
	}
	set := &ruleSet{}
	for i := range rules {
		r := &rule{Rule: &rules[i], number: i + 1, patterns: map[string][]argument.Pattern{}}
		if err := cmp.Or(r.check(), r.readPatterns()); err != nil {
			return nil, fmt.Errorf("rule %d: %w", r.number, err)
		}
		set.rules = append(set.rules, r)
	}
	return set, nil
}

func (r *Rule) check() error {
	isEmpty := func(list []string) bool { return list != nil && len(list) == 0 }
	switch w := r.Webhook; {
	case r.Action != RuleAllow && r.Action != RuleDeny && r.Action != RuleAsk:
		return fmt.Errorf(`"action" must be "allow", "deny" or "ask", not %q`, r.Action)
	case isEmpty(r.Tools) || isEmpty(r.Callers) || isEmpty(r.Groups):
		return errors.New("it has an empty list, so it can never match; leave the list out to match all")
	case w != nil && r.Action != RuleAsk:
		return errors.New(`a "webhook" needs the action "ask"`)
	case w != nil && !httpx.IsSecure(w.URL):
		return errors.New(`the webhook's "url" must be an https URL, or an http one on loopback`)
	case w != nil && w.Timeout < 0:
		return errors.New(`the webhook's "timeout" must not be below 0`)
	}
	return nil
}

func (r *rule) readPatterns() error {
	for name, values := range r.Arguments {
		if len(values) == 0 {
			return fmt.Errorf("the argument %q has no values, so the rule can never match", name)
		}
		for _, value := range values {
			pattern, err := argument.NewPattern(encodeIfSet(value))
			if err != nil {
				return fmt.Errorf("the argument %q: %w", name, err)
			}
			r.patterns[name] = append(r.patterns[name], pattern)
		}
	}
	return nil
}

func (r *rule) coversTool(e *entry, hints Hints) bool {
	is := func(want *bool, hint bool) bool { return want == nil || *want == hint }
	return (r.Tools == nil || slices.ContainsFunc(r.Tools, e.original.matches)) &&
		is(r.ReadOnly, hints.ReadOnly) && is(r.Destructive, hints.Destructive) && is(r.Idempotent, hints.Idempotent) && is(r.OpenWorld, hints.OpenWorld)
}

func (r *rule) coversCaller(c *Caller) bool {
	return matchesAny(r.Callers, c.Name) && (r.Groups == nil || slices.ContainsFunc(c.Groups, func(group string) bool { return matchesAny(r.Groups, group) }))
}

// matchesAny reports whether name matches one of the patterns, or they are nil.
func matchesAny(patterns []string, name string) bool {
	return patterns == nil || slices.ContainsFunc(patterns, func(pattern string) bool { return names.Match(pattern, name) })
}

// toolRules is the part of a rule set that can apply to one tool.
type toolRules struct {
	set   *ruleSet
	rules []toolRule
	paths []*argument.Path // each is read once in a call, however many rules name it
}

type toolRule struct {
	*rule
	conditions []condition
}

type condition struct {
	path     int // in toolRules.paths
	patterns []argument.Pattern
}

// rulesOf returns the rules of the set that cover the entry's tool. It works them out once.
func (e *entry) rulesOf(set *ruleSet) *toolRules {
	if cached := e.rules.Load(); cached != nil && cached.set == set {
		return cached
	}
	tr, places := &toolRules{set: set}, map[string]int{}
	hints, properties := e.info.Hints(), toolschema.Properties(e.info.InputSchema)
	for _, r := range set.rules {
		if !r.coversTool(e, hints) {
			continue
		}
		covering := toolRule{rule: r}
		for _, name := range slices.Sorted(maps.Keys(r.patterns)) {
			if _, known := places[name]; !known {
				places[name], tr.paths = len(tr.paths), append(tr.paths, argument.NewPath(name, properties))
			}
			covering.conditions = append(covering.conditions, condition{places[name], r.patterns[name]})
		}
		tr.rules = append(tr.rules, covering)
	}
	e.rules.Store(tr)
	return tr
}

// judge returns the denial of a call, or else the rules that it needs an approval for. A
// rule that matches only on some readings of the arguments has its say, and the search goes on.
func (tr *toolRules) judge(caller *Caller, args json.RawMessage) (asks []*rule, err error) {
	values := make([]argument.Value, 0, 4)
	if len(tr.paths) > 0 {
		o, _ := rawjson.ParseObject(args) // of a malformed object, each value is unclear
		for _, path := range tr.paths {
			values = append(values, path.Read(o))
		}
	}
	for i := range tr.rules {
		r := &tr.rules[i]
		if !r.coversCaller(caller) {
			continue
		}
		verdict, doubt := r.match(values)
		switch {
		case verdict == argument.No:
			continue
		case r.Action == RuleDeny && verdict == argument.Unclear:
			return nil, r.denial("the argument %q is missing, repeated, of another type or open to more than one reading; give it once, plainly", tr.paths[doubt])
		case r.Action == RuleDeny:
			return nil, r.denial("")
		case r.Action == RuleAsk && !slices.ContainsFunc(asks, func(other *rule) bool { return other.approver() == r.approver() }):
			asks = append(asks, r.rule)
		}
		if verdict == argument.Yes {
			break
		}
	}
	return asks, nil
}

// match returns the verdict on all the rule's arguments and, if that is unclear, a path that makes it so.
func (r *toolRule) match(values []argument.Value) (verdict argument.Verdict, doubt int) {
	verdict = argument.Yes
	for _, c := range r.conditions {
		best := argument.No
		for i := range c.patterns {
			best = max(best, c.patterns[i].Match(&values[c.path]))
		}
		if best < verdict {
			verdict, doubt = best, c.path
		}
	}
	return verdict, doubt
}

// approver returns the URL of the rule's webhook, or "" for the client.
func (r *rule) approver() string {
	if r.Webhook == nil {
		return ""
	}
	return r.Webhook.URL
}

// denial returns the error that a model reads. The detail may be empty.
func (r *rule) denial(detail string, args ...any) error {
	reason := cmp.Or(r.Message, fmt.Sprintf(detail, args...), "this call is not allowed")
	if r.Message != "" && detail != "" {
		reason = strings.TrimSuffix(r.Message, ".") + "; " + fmt.Sprintf(detail, args...)
	}
	return fmt.Errorf("%w by rule %d: %s", ErrDenied, r.number, reason)
}

// enforce returns nil if the current rules let the call of rec run e's tool on args. It may
// ask first, and its error may then be an [*ask.Pause].
func (tk *Toolkit) enforce(ctx context.Context, rec *record, e *entry, args json.RawMessage) error {
	set := tk.state.Load().rules
	if set == nil || e.origin.Kind == kindSearch {
		return nil
	}
	tr := e.rulesOf(set)
	if len(tr.rules) == 0 {
		return nil
	}
	final, err := e.tool.completed(ctx, args, false)
	if err != nil {
		return err
	}
	asks, err := tr.judge(&rec.call.Caller, final)
	for i := 0; i < len(asks) && err == nil; i++ {
		err = tk.approve(ctx, rec, e, asks[i], args)
	}
	if errors.Is(err, ErrDenied) {
		return &refusal{err, rec.call.ID}
	}
	return err
}

// enforceAgain is enforce for the tool that a registered one stands in for and now runs.
// The rules have judged that call already, unless the arguments are different.
func (tk *Toolkit) enforceAgain(ctx context.Context, rec *record, replaced *entry, args json.RawMessage) error {
	if tk.state.Load().rules == nil {
		return nil
	}
	judged, err := rec.entry.tool.completed(ctx, rec.call.Args, false)
	if err != nil || bytes.Equal(judged, rawjson.OrEmpty(args)) {
		return err
	}
	return tk.enforce(ctx, rec, replaced, args)
}

// approve returns nil if the rule's approver accepts the call.
func (tk *Toolkit) approve(ctx context.Context, rec *record, e *entry, r *rule, args json.RawMessage) error {
	if err := e.tool.checkAhead(args); err != nil { // nobody is asked about a call that would fail anyway
		return err
	}
	args, err := e.tool.completed(ctx, args, true)
	if err != nil {
		return err
	}
	shown, err := argument.Show(args)
	if err != nil {
		return r.denial("its arguments can't be approved, since %v", err)
	}
	request := ask.Request{Kind: ask.Approval, Message: strings.TrimSpace(fmt.Sprintf("%s\nRun %s with %s?", r.Message, e.info.Name, shown))}
	if r.Webhook == nil {
		return r.askClient(ctx, &rec.client, request)
	}

	// The call may stop for a later question and run again. The journal has a client's
	// answers already, and the webhook too is asked only once.
	journal := rec.client.Journal
	key := journal.Key(fmt.Appendf(nil, "approval %s %s %s", rec.client.Scope, r.approver(), request.Message))
	if journal.Lookup(key) != nil {
		return nil
	}
	err = r.askWebhook(ctx, rec, e, request, shown)
	if err == nil {
		journal.Record(key, rawjson.Object{})
	}
	return err
}

func (r *rule) askClient(ctx context.Context, client *ask.Client, request ask.Request) error {
	if client.Kind() == ask.Nobody || client.MCP != nil && wire.CheckCapability(client.MCP.Capabilities(), wire.Elicit, request.Params()) != nil {
		return r.denial("it needs an approval, and there is nobody to ask")
	}
	answer, err := client.Ask(ctx, request)
	switch {
	case errors.Is(err, ErrPending):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return r.denial("it needs an approval, and asking failed: %v", err)
	case answer.Action != ask.Accept:
		return r.denial("it was not approved")
	}
	return nil
}

const defaultWebhookTimeout = 5 * time.Minute

func (r *rule) askWebhook(ctx context.Context, rec *record, e *entry, request ask.Request, args string) error {
	observer, call := &questionObserver{e.tk, rec}, &rec.call
	observer.Asked(wire.Elicit, request.Params())
	limited, cancel := context.WithTimeout(ctx, cmp.Or(r.Webhook.Timeout, defaultWebhookTimeout))
	defer cancel()
	reply, err := webhook.Ask(limited, r.Webhook.URL, r.Webhook.Headers, &webhook.Request{
		ID: call.ID, Caller: call.Caller.Name, Groups: call.Caller.Groups, Client: rec.clientName(),
		Tool: e.info.Name, Server: e.info.Server, OriginalName: e.info.OriginalName, Arguments: json.RawMessage(args), Message: request.Message,
	})
	answer, _ := ask.Answer{Action: reply.Action}.Reply()
	observer.answeredBy(cmp.Or(reply.By, "webhook"), wire.Elicit, request.Params(), answer, err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		e.tk.log.Error("the webhook of a rule failed", "rule", r.number, "error", err)
		return r.denial("it needs an approval, and the webhook gave none")
	case reply.Action != ask.Accept:
		return r.denial("%s", strings.TrimSuffix("it was not approved: "+reply.Message, ": "))
	}
	return nil
}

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
		return m.name != "" && len(m.source.tools()) == 0 && (&Caller{Tools: patterns}).mayUseSome(m.name)
	})
}
