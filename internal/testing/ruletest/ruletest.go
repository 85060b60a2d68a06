// Package ruletest is the property test of rules and fixed arguments: whatever the rules
// and however a call is spelt, a server never reads a value that they deny.
package ruletest

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
)

// A Reading is one way in which a server has understood a call. The server's tool "write"
// answers each call with the JSON array of all its readings. For an argument that is
// missing, it reads a default of its own.
type Reading struct {
	Repo  string `json:"repo"`
	Path  string `json:"path"`
	Owner string `json:"owner"`
}

var (
	patterns = map[string][]string{
		"repo": {"sandbox-*", "prod", "*-live", "acme/*", "sandbox-1"},
		"path": {"/tmp/ok/*", "/etc/*", "/etc/passwd", "*/.ssh/*", "*.key", "docs/*"},
	}
	plainValues = map[string][]string{
		"repo":  {"sandbox-1", "sandbox-2", "prod", "shop-live", "acme/site", "other"},
		"path":  {"/tmp/ok/a", "/etc/passwd", "/home/u/.ssh/id", "/tmp/ok/a.key", "docs/a", "/var/a"},
		"owner": {"mallory"},
	}
)

// Run reloads a toolkit with each of so many seeded sets of rules, and makes calls under each.
func Run(t *testing.T, server toolmux.ServerConfig, sets, calls int) {
	asked, approves := false, false
	tk, err := toolmux.New(t.Context(), toolmux.Options{WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
		asked = true
		if approves {
			return toolmux.Answer{Action: toolmux.Accept}, nil
		}
		return toolmux.Answer{Action: toolmux.Decline}, nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer tk.Close()
	rng, received, denied := rand.New(rand.NewPCG(15, 1)), 0, 0
	for range sets {
		config := &toolmux.Config{
			MCPServers: map[string]toolmux.ServerConfig{"s": server}, Rules: someRules(rng),
			Overrides: map[string]toolmux.Override{"s/write": {Arguments: map[string]toolmux.ArgumentOverride{"owner": {Fixed: "acme"}}}},
		}
		if err := tk.Reload(t.Context(), config); err != nil {
			t.Fatal(err)
		}
		for range calls {
			args, plain := someArguments(rng)
			asked, approves = false, rng.IntN(2) == 0
			readings := call(t, tk, args)
			fail := func(why string, reading Reading) {
				rules, _ := json.Marshal(config.Rules)
				t.Fatalf("%s: %+v\narguments: %s\nrules: %s", why, reading, args, rules)
			}
			for _, reading := range readings {
				action := decide(config.Rules, reading)
				if action == toolmux.RuleDeny || action == toolmux.RuleAsk && (!asked || !approves) || reading.Owner != "acme" {
					fail("the server read what it must not", reading)
				}
			}
			if plain != nil && !slices.ContainsFunc(config.Rules, hasRelativePath) && readings == nil && decide(config.Rules, *plain) == toolmux.RuleAllow {
				fail("a plain call that the rules allow was denied", *plain)
			}
			if readings == nil {
				denied++
			} else {
				received++
			}
		}
	}
	t.Logf("the server received %d calls, and %d were denied", received, denied)
	if min(received, denied) < sets*calls/5 {
		t.Error("too few calls went one of the ways for the test to mean much")
	}
}

// hasRelativePath reports whether a rule leaves doubt about every absolute path, which may lead to the same place.
func hasRelativePath(rule toolmux.Rule) bool {
	return slices.Contains(rule.Arguments["path"], any("docs/*"))
}

// call returns nil if the call was denied.
func call(t *testing.T, tk *toolmux.Toolkit, args string) (readings []Reading) {
	result, err := tk.Execute(t.Context(), "s_write", json.RawMessage(args))
	if err != nil {
		t.Fatal(err)
	}
	if result.IsError() && strings.HasPrefix(result.Text(), "denied by rule") {
		return nil
	}
	if err := json.Unmarshal([]byte(result.Text()), &readings); err != nil || len(readings) == 0 {
		t.Fatalf("%s: %s", args, result.Text())
	}
	return readings
}

// decide is what rules mean for values that are beyond doubt.
func decide(rules []toolmux.Rule, r Reading) toolmux.RuleAction {
	values := map[string]string{"repo": r.Repo, "path": r.Path}
	for _, rule := range rules {
		matches := true
		for name, patterns := range rule.Arguments {
			matches = matches && slices.ContainsFunc(patterns, func(pattern any) bool { return globs[pattern].MatchString(values[name]) })
		}
		if matches {
			return rule.Action
		}
	}
	return toolmux.RuleAllow
}

var globs = func() map[any]*regexp.Regexp {
	all := map[any]*regexp.Regexp{}
	for _, pattern := range slices.Concat(patterns["repo"], patterns["path"]) {
		all[pattern] = regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
	}
	return all
}()

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func someRules(rng *rand.Rand) (rules []toolmux.Rule) {
	actions := []toolmux.RuleAction{toolmux.RuleAllow, toolmux.RuleDeny, toolmux.RuleAsk}
	for range 1 + rng.IntN(3) {
		rule := toolmux.Rule{Tools: []string{"s/write"}, Arguments: map[string][]any{}, Action: pick(rng, actions...)}
		for range 1 + rng.IntN(2) {
			name := pick(rng, "repo", "path")
			rule.Arguments[name] = append(rule.Arguments[name], pick(rng, patterns[name]...))
		}
		rules = append(rules, rule)
	}
	if rng.IntN(2) == 0 {
		rules = append(rules, toolmux.Rule{Action: pick(rng, actions...)})
	}
	return rules
}

// someArguments also returns what they mean, if nothing about them is hostile.
func someArguments(rng *rand.Rand) (args string, plain *Reading) {
	plain = &Reading{Repo: pick(rng, plainValues["repo"]...), Path: pick(rng, plainValues["path"]...)}
	members := []string{fmt.Sprintf(`"repo":%q`, plain.Repo), fmt.Sprintf(`"path":%q`, plain.Path)}
	if plain.Path == "docs/a" { // where a relative path leads is the server's business, so it is never beyond doubt
		plain = nil
	}
	for range rng.IntN(3) {
		i := rng.IntN(3)
		name := []string{"repo", "path", "owner"}[i]
		switch trick := rng.IntN(6); {
		case i == 2 || trick == 0:
			members = append(members, someKey(rng, name)+":"+fmt.Sprintf("%q", pick(rng, plainValues[name]...)))
		case trick == 1:
			members = append(members, fmt.Sprintf(`"__proto__":{%q:%q}`, name, pick(rng, plainValues[name]...)))
		case trick == 2:
			members[i] = pick(rng, `"other":1`, someKey(rng, name)+":"+someValue(rng, name))
		default:
			members[i] = fmt.Sprintf("%q:%s", name, someValue(rng, name))
		}
		plain = nil
	}
	rng.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return "{" + strings.Join(members, ",") + "}", plain
}

func someKey(rng *rand.Rand, name string) string {
	return `"` + pick(rng, name, strings.ToUpper(name), strings.ToUpper(name[:1])+name[1:], fmt.Sprintf(`\u%04x`, name[0])+name[1:],
		name[:2]+"_"+name[2:], name[:2]+"-"+name[2:], name+`\u0000x`, name+" ", string(rune(name[0])+0xFEE0)+name[1:]) + `"`
}

func someValue(rng *rand.Rand, name string) string {
	value, other := pick(rng, plainValues[name]...), pick(rng, plainValues[name]...)
	up := pick(rng, "..", "%2e%2e", ".%2E", "%252e%252e", `.\t.`, "．．")
	slash := pick(rng, "/", "/", `\\`, "%2f")
	return pick(rng,
		"null", "7", "true", fmt.Sprintf("[%q]", value), fmt.Sprintf(`{"$ne":%q}`, value),
		`"`+strings.ToUpper(value)+`"`, `" `+value+`"`, `"`+value+`\n"`, `"`+value+`/"`, `"`+value+`/."`, `"./`+value+`"`,
		`"`+value+`\u0000`+other+`"`, `"`+value[:2]+`\t`+value[2:]+`"`, `"`+value+`?x"`, `"`+value+`#`+other+`"`,
		fmt.Sprintf(`"\u%04x%s"`, value[0], value[1:]), fmt.Sprintf(`"%s%%%02x%s"`, value[:1], value[1], value[2:]),
		`"`+value[:1]+string(rune(value[1])+0xFEE0)+value[2:]+`"`, `"`+strings.TrimPrefix(value, "/")+`"`,
		`"`+strings.ReplaceAll(value, "/", pick(rng, "//", "/./", `\\`))+`"`,
		`"`+value+strings.Repeat(slash+up, 1+rng.IntN(4))+slash+strings.TrimPrefix(other, "/")+`"`,
		`"`+value+strings.Repeat(slash+up, 4)+slash+strings.TrimPrefix(other, "/")+`"`)
}
