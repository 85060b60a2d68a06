package repair

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/testing/check"
)

const unchanged = ""

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// checkRepair runs repair on an object. want is the object that it returns, or part of its error.
func checkRepair(t *testing.T, repair func(rawjson.Object) (rawjson.Object, error), given, want string) {
	t.Helper()
	got, err := repair(check.Must(rawjson.ParseObject([]byte(given)))(t))
	switch {
	case err != nil && want != unchanged:
		check.Holds(t, err, want)
	case want == unchanged:
		check.Equal(t, string(got.JSON()), given)
	default:
		check.Equal(t, string(got.JSON()), want)
	}
}

func TestEntries(t *testing.T) {
	for _, c := range []struct {
		list        List
		given, want string
	}{
		{OldTools, `{"name":"a","inputSchema":{ "type" : "object", "properties":{"n":{"const":1.0}} },"x":null}`, unchanged},
		{OldTools, `{"name":"a","inputSchema":{"required":null,"properties":{"y":true,"n":false}}}`, `{"name":"a","inputSchema":{"properties":{"y":{},"n":{"not":{}}}}}`},
		{NewTools, `{"name":"a","inputSchema":{"properties":{"y":true}},"outputSchema":{"type":"array"}}`, unchanged},
		{NewTools, `{"name":"a","title":7,"title":"b","icons":[{"src":"s","sizes":"any"},{}],"execution":{"taskSupport":"no"}}`, `{"name":"a","title":"b","icons":[{"src":"s"}],"execution":{}}`},
		{NewTools, `{"name":"a","inputSchema":{"maximum":1e999,"title":"1e999"}}`, `{"name":"a","inputSchema":{"maximum":1.7976931348623157e+308,"title":"1e999"}}`},
		{OldTools, `{"name":"a","outputSchema":{"type":"object","properties":{"b":{"$ref":"#/gone"}}}}`, `{"name":"a"}`},
		{OldTools, `{"name":"a","x":` + nested(996) + `}`, "nested more deeply"},
		{OldTools, `{"name":"a","x":"\"` + nested(996) + `"}`, unchanged},
		{Prompts, `{"name":"a","description":null,"arguments":[null,{"name":"b","required":"yes"},{}]}`, `{"name":"a","arguments":[{"name":"b"}]}`},
		{Resources, `{"uri":"a:b","size":1.5,"annotations":{"priority":5,"audience":["model"],"lastModified":"2025-01-02T03:04:05"}}`, `{"uri":"a:b","annotations":{"audience":[]},"name":"a:b"}`},
		{Templates, `{"name":"a","uriTemplate":null}`, "it has no uriTemplate"},
	} {
		checkRepair(t, c.list.Entry, c.given, c.want)
	}
}

func TestSplittingAMessageDoesNotMultiplyIt(t *testing.T) {
	given := `[{"role":"user","_meta":{"a":1},"content":[{"text":"a"},{"text":"b"}]}]`
	got := singleBlockMessages(json.RawMessage(given), linksSince)
	check.Equal(t, string(got), `[{"role":"user","_meta":{"a":1},"content":{"text":"a"}},{"role":"user","content":{"text":"b"}}]`)
}

func TestALongChainOfReferencesIsNotFollowed(t *testing.T) {
	for links, want := range map[int]bool{100: true, 1000: false} {
		var defs strings.Builder
		for i := range links {
			fmt.Fprintf(&defs, `"%d":{"$ref":"#/$defs/%d"},`, i, i+1)
		}
		check.Equal(t, compiles(fmt.Appendf(nil, `{"$ref":"#/$defs/0","$defs":{%s"%d":{}}}`, &defs, links)), want)
	}
}

func TestSchemasThatTheTypeScriptClientCompiles(t *testing.T) {
	for schema, want := range map[string]bool{
		`{"properties":{"id":{"$ref":"#"}},"$defs":{"unused":{"type":"int"}},"x-odd":{"pattern":"("}}`: true,
		`{"items":[{"$ref":"#/$defs/a~1b"},{"$ref":"#c"}],"$defs":{"a/b":true,"c":{"$anchor":"c"}}}`:   true,
		`{"type":"string","nullable":true}`: true,
		`{"nullable":true}`:                 false,
		`{"exclusiveMinimum":true}`:         false,
		`{"$ref":"#/$defs/a","$defs":{"a":{"$ref":"#/$defs/b"},"b":{"$ref":"#/$defs/a"}}}`: false,
	} {
		if compiles(json.RawMessage(schema)) != want {
			t.Errorf("%s: want %v", schema, want)
		}
	}
	for want, patterns := range map[bool]string{
		true:  `^(?!\.)(?<a>[^\]\-a-z\w.-]+?)\1\k<a>$ \p{Script=Greek}{2,10}|\u{1F600}\/ [] [^] (|a) [-a] a-b`,
		false: `\_ \Z (?P<a>b) (?i)a a{ } ] [\w-.] [z-a] a++ *a (a a) a{3,2} \2 \p{Greek} ^*`,
	} {
		for pattern := range strings.FieldsSeq(patterns) {
			if isJavaScriptPattern(pattern) != want {
				t.Errorf("%s: want %v", pattern, want)
			}
		}
	}
}

func TestResults(t *testing.T) {
	for _, c := range [][4]string{
		{"tools/call", wire.OldVersion, `{"content":[{"type":"hologram","a":"\ud83d\ude00 \\ud83d é"}],"_meta":{"progressToken":"p"}}`, unchanged},
		{"tools/call", wire.OldVersion, "{\"content\":[\"caf\xe9 \\uD83D \\ude00\\ud83d\"]}", `{"content":["caf` + "\uFFFD" + ` \ufffd \ufffd\ufffd"]}`},
		{"tools/call", wire.OldVersion, `{"content":null,"isError":null,"_meta":null}`, `{"content":[]}`},
		{"tools/call", wire.OldVersion, `{"_meta":{"progressToken":1.5,"a":1}}`, `{"_meta":{"a":1}}`},
		{"tools/call", wire.OldVersion, `{"structuredContent":` + nested(1000) + `}`, "the request has run"},
		{"tools/call", wire.NewVersion, `{"structuredContent":1}`, `{"structuredContent":1,"content":[]}`},
		{"tools/call", "2025-03-26", `{"structuredContent":{}}`, `{"structuredContent":{},"content":[{"type":"text","text":"{}"}]}`},
		{"prompts/get", "2025-03-26", `{"messages":[{"content":{"type":"resource_link","uri":"a:b"}}]}`, `{"messages":[{"content":{"type":"text","text":"a:b"}}]}`},
		{"resources/read", wire.NewVersion, `{"ttlMs":-1,"cacheScope":null}`, `{"ttlMs":0,"cacheScope":"private"}`},
	} {
		checkRepair(t, func(o rawjson.Object) (rawjson.Object, error) { return Result(c[0], o, c[1]) }, c[2], c[3])
	}
}

func TestRequests(t *testing.T) {
	const form = `{"mode":"form","requestedSchema":{"properties":{"one":{"oneOf":[{"const":"a","title":"A"}]},"many":{"type":"array"}}}}`
	for _, c := range [][4]string{
		{wire.Elicit, wire.OldVersion, form, unchanged},
		{wire.Elicit, "2025-06-18", form, `{"requestedSchema":{"properties":{"one":{"enum":["a"],"enumNames":["A"]}}}}`},
		{wire.Elicit, wire.OldVersion, `{"mode":"url","url":"a:b","elicitationId":"own"}`, unchanged},
		{"sampling/createMessage", "2025-06-18", `{"messages":[{"role":"user","content":[{"text":"a"},{"text":"b"}]}]}`,
			`{"messages":[{"role":"user","content":{"text":"a"}},{"role":"user","content":{"text":"b"}}]}`},
		{"notifications/message", wire.NewVersion, "{\"data\":\"\xff\"}", "{\"data\":\"\uFFFD\"}"},
	} {
		checkRepair(t, func(o rawjson.Object) (rawjson.Object, error) { return Params(c[0], o, c[1]) }, c[2], c[3])
	}
	visit := rawjson.Object{{Name: "mode", Value: rawjson.Quote("url")}, {Name: "url", Value: rawjson.Quote("a:b")}}
	check.Equal(t, len(check.Must(Params(wire.Elicit, visit, wire.OldVersion))(t).Text("elicitationId")), 16)
}

func TestErrors(t *testing.T) {
	e := Error("tools/call", &jsonrpc.Error{Code: 1 << 60, Data: json.RawMessage("\"\xff\"")}, wire.OldVersion)
	check.Equal(t, fmt.Sprintf("%d %s", e.Code, e.Data), "-32603 \"\uFFFD\"")
	check.Equal(t, len(Error("tools/call", &jsonrpc.Error{Data: json.RawMessage(nested(1000))}, wire.OldVersion).Data), 0)
}

func FuzzDepth(f *testing.F) {
	for _, seed := range []string{`[]`, `["[[[[[[[[[[[[\\",[["\"]]]]]]]]]]]]\\\"]]]]]]]]]]"]]]`, `{"":{"12345678\\\\":[1]}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if m, err := rawjson.ParseMessage([]byte(`{"a":` + value + "}")); err == nil && json.Valid([]byte(value)) && m.Depth > 1 {
			check.Equal(t, deeperThan(m.Depth-1, []byte(value)), false)
			check.Equal(t, deeperThan(m.Depth-2, []byte(value)), true)
		}
	})
}

// A result is repaired the same whether or not the parser has vouched for its members, and is then readable.
func FuzzResult(f *testing.F) {
	for _, seed := range []string{
		`{"content":[{"type":"text","text":"\ud83d \\ud83d \ud83d\ude00"}],"_meta":{"progressToken":1.5}}`, "{\"a\":\"\xff\"}",
		`{"structuredContent":[1e999],"content":null,"isError":null}`, `{"a":` + nested(101) + `,"b":` + nested(996) + `}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		parsed, err := rawjson.ParseObject(text)
		if err != nil {
			return
		}
		var made rawjson.Object
		for _, m := range parsed {
			made = append(made, rawjson.Member{Name: m.Name, Value: m.Value})
		}
		for _, revision := range []string{"2024-11-05", wire.OldVersion, wire.NewVersion} {
			got, err := Result("tools/call", parsed, revision)
			want, wantErr := Result("tools/call", made, revision)
			check.Equal(t, fmt.Sprint(string(got.JSON()), err), fmt.Sprint(string(want.JSON()), wantErr))
			if !jsontext.Value(got.JSON()).IsValid(jsontext.AllowDuplicateNames(true)) {
				t.Errorf("%s is not valid JSON in valid Unicode", got.JSON())
			}
		}
	})
}

func BenchmarkSoundResult(b *testing.B) {
	for name, text := range map[string]string{
		"small":       "hello",
		"1MB of text": strings.Repeat("The quick brown fox jumps over the lazy dog.\n", 23_000),
		"1MB of JSON": strings.Repeat(`{"id":1234,"name":"a name","tags":["a","b"]},`, 19_000),
	} {
		result := rawjson.Object{wire.TextContent(text)}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = Result("tools/call", result, wire.OldVersion)
			}
		})
	}
}
