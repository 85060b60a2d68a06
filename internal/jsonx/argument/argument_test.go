package argument

import (
	"encoding/json"
	"net/url"
	"path"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func object(t *testing.T, text string) rawjson.Object {
	return check.Must(rawjson.ParseObject([]byte(text)))(t)
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern string
		want    Verdict
		values  []string
	}{
		{`"sandbox-*"`, Yes, []string{`"sandbox-1"`, `"\u0073andbox-"`, `"sandbox-A..b"`, `"sandbox-100%"`}},
		{`"sandbox-*"`, No, []string{`"prod"`, `""`, `"my-sandbox-1"`, `"/prod"`}},
		{`"sandbox-*"`, Unclear, []string{`"SANDBOX-1"`, `"sandbox-1/../prod"`, `"sandbox-1\u0000"`, `"sandbox-\ud800"`, `["sandbox-1"]`, `null`, `1`, `"%73andbox-1"`}},
		{`"prod"`, Unclear, []string{`"Prod"`, `" prod\n"`, `"prod/"`, `"./prod"`, `"prod?x"`, `"prod#x"`, `"ｐrod"`, `"pr\u200bod"`, `"%2525252570rod"`}},
		{`"/tmp/ok/*"`, Yes, []string{`"/tmp/ok/a"`, `"/tmp/ok/"`, `"/tmp/ok/a//b/./c"`, `"/tmp/ok/..a/b.."`, `"/tmp/ok/日本語?.txt"`}},
		{`"/tmp/ok/*"`, No, []string{`"/tmp/okay"`, `"/etc/passwd"`}},
		{`"/tmp/ok/*"`, Unclear, []string{
			`"/tmp/ok/.."`, `"/tmp/ok/a/../b"`, `"/tmp/ok/..\\x"`, `"/tmp/ok/%2e%2E/x"`, `"/tmp/ok/..;/x"`, `"/tmp/ok/.. /x"`, `"/x/../tmp/ok/a"`,
			`"//tmp/ok/a"`, `"/tmp/ok"`, `"ok/a"`, `"~/a"`, `"file:///tmp/ok/a"`,
		}},
		{`"*/.ssh/*"`, Unclear, []string{`".ssh/id"`, `"/home/u/.ssh"`}},
		{`".env"`, Unclear, []string{`"/srv/app/.env"`}},
		{`"*.md"`, Unclear, []string{`"run.sh#.md"`}},
		{`"https://example.com/*"`, Yes, []string{`"https://example.com/a?b=c#d"`}},
		{`"https://example.com/s?q=bad*"`, No, []string{`"https://example.com/s?q=good"`}},
		{`true`, Yes, []string{`true`}},
		{`true`, No, []string{`false`}},
		{`true`, Unclear, []string{`"true"`, `1`}},
		{`0`, Yes, []string{`0`, `-0`}},
		{`5`, No, []string{`6`, `-5`}},
		{`5`, Unclear, []string{`5.0`, `5.5`, `5e0`, `"5"`, `18446744073709551621`}},
	} {
		pattern := check.Must(NewPattern(json.RawMessage(c.pattern)))(t)
		for _, text := range c.values {
			if value := valueOf(json.RawMessage(text)); pattern.Match(&value) != c.want {
				t.Errorf("%s against %s: got %d, want %d", text, c.pattern, pattern.Match(&value), c.want)
			}
		}
	}
	for _, text := range []string{`"../*"`, `1.5`, `null`, `{}`} {
		_, err := NewPattern(json.RawMessage(text))
		check.Holds(t, err, "a pattern must be")
	}
}

func TestOnlyOnePlainSpellingIsRead(t *testing.T) {
	properties := object(t, `{"-a":{},"-A":{},"x.y":{},"task_kind":{},"body":{"properties":{"repo":{}}}}`)
	for _, c := range [][3]string{
		{"task_kind", `{"\u0074ask_kind":"v"}`, "v"},
		{"task_kind", `{}`, ""},
		{"task_kind", `{"task_kind":"v","task_kind":"v"}`, ""},
		{"task_kind", `{"taskKind":"v"}`, ""},
		{"task_kind", `{"task_kind":"v","taſk_\u212aind":"w"}`, ""},
		{"-a", `{"-a":"v","-A":"w"}`, "v"},
		{"x.y", `{"x.y":"v"}`, "v"},
		{"body.repo", `{"body":{"repo":"v"}}`, "v"},
		{"body.repo", `{"body":{"repo":"v","Repo":"w"}}`, ""},
		{"body.repo", `{"body":{"repo":"v"},"Body":{}}`, ""},
		{"body.repo", `{"body":{"repo":"v"},"body.repo":"w"}`, ""},
		{"body.repo", `{"body":"{\"repo\":\"v\"}"}`, ""},
	} {
		if got := NewPath(c[0], properties).Read(object(t, c[1])).exact; got != c[2] {
			t.Errorf("%s in %s: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestShowHidesNothing(t *testing.T) {
	shown, err := Show(json.RawMessage("{\"b\": \"\\u0070rod\u202e\\n\", \"a\": 12345678901234567890}"))
	check.Same(t, err, "<nil>")
	check.Same(t, shown, `{"a":12345678901234567890,"b":"prod\u202e\n"}`)
	_, err = Show(json.RawMessage(`{"a":{"b":1,"b":2}}`))
	check.Holds(t, err, "ambiguous", `"b"`)
}

// A value that passes for one inside a folder stays there, however a server decodes and resolves it.
func FuzzPatternStaysInItsFolder(f *testing.F) {
	for _, rest := range []string{"a/b", "../x", "%2e%2e/x", `..\x`, "..%252f", "a?/../..", ".\t./x", "．．/x"} {
		f.Add(rest)
	}
	pattern := check.Must(NewPattern(json.RawMessage(`"/srv/ok/*"`)))(f)
	f.Fuzz(func(t *testing.T, rest string) {
		text := "/srv/ok/" + rest
		if value := valueOf(rawjson.Quote(text)); pattern.Match(&value) != Yes {
			return
		}
		once, _ := url.PathUnescape(text)
		twice, _ := url.PathUnescape(once)
		readings := []string{text, once, twice, norm.NFKC.String(text), strings.ReplaceAll(text, `\`, "/")}
		if u, err := url.Parse(text); err == nil {
			readings = append(readings, u.Path)
		}
		for _, reading := range readings {
			if reading != "" && !strings.HasPrefix(path.Clean(reading)+"/", "/srv/ok/") {
				t.Errorf("%q may be read as %q", text, path.Clean(reading))
			}
		}
	})
}

// Go's decoder, which ignores case and takes the last of two keys, finds the fixed value in any arguments.
func FuzzFixedArgument(f *testing.F) {
	for _, args := range []string{`{}`, `{"task":1,"TASK":2}`, `{"ta\u017f\u212a":1,"other":{"task":2}}`} {
		f.Add([]byte(args))
	}
	editor := NewEditor(json.RawMessage(`{"properties":{"task":{}}}`), []Edit{{Name: "task", Fixed: json.RawMessage(`"fixed"`)}})
	f.Fuzz(func(t *testing.T, args []byte) {
		edited, err := editor.Apply(args, nil)
		if err != nil {
			return
		}
		var read struct{ Task string }
		if err := json.Unmarshal(edited, &read); err != nil || read.Task != "fixed" {
			t.Errorf("%s reads as %q, %v", edited, read.Task, err)
		}
	})
}
