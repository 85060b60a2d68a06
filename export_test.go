package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/modelrules"
)

func ExampleToAnthropic() {
	type forecast struct {
		City string `json:"city"`
	}
	weather := toolmux.NativeTool("weather", "Get the forecast.", func(_ context.Context, in forecast) (string, error) {
		return "Sunny in " + in.City, nil
	})
	fmt.Printf("%s\n", toolmux.ToAnthropic([]toolmux.Tool{weather})[0])
	// Output:
	// {"name":"weather","description":"Get the forecast.","input_schema":{"type":"object","properties":{"city":{"type":"string"}},"required":["city"],"additionalProperties":false}}
}

// exportEcho has any name and schema, and answers with its arguments.
type exportEcho struct{ name, description, schema string }

func (e exportEcho) Info() toolmux.ToolInfo {
	return toolmux.ToolInfo{Name: e.name, Description: e.description, InputSchema: json.RawMessage(e.schema)}
}

func (exportEcho) Execute(_ context.Context, args json.RawMessage) (*toolmux.Result, error) {
	return toolmux.TextResult(string(args)), nil
}

var exporters = map[modelrules.Provider]func([]toolmux.Tool) []json.RawMessage{
	modelrules.OpenAI:          toolmux.ToOpenAI,
	modelrules.OpenAIResponses: toolmux.ToOpenAIResponses,
	modelrules.Anthropic:       toolmux.ToAnthropic,
	modelrules.Gemini:          toolmux.ToGemini,
}

func exportCheck(t *testing.T, tools ...toolmux.Tool) {
	t.Helper()
	for provider, export := range exporters {
		if err := modelrules.Check(provider, export(tools)); err != nil {
			t.Errorf("%s: %v\n%s", provider, err, export(tools))
		}
	}
}

// Each provider named here refuses the schema as it stands, and gets want for it.
var exportRepairs = []struct {
	provider     modelrules.Provider
	schema, want string
}{
	{"openai", `{}`, `{"type":"object","properties":{}}`},
	{"openai", `{"type":"object","properties":{"a":{"type":"array"},"b":{"type":["array","null"]}}}`,
		`{"type":"object","properties":{"a":{"type":"array","items":{}},"b":{"type":["array","null"],"items":{}}}}`},
	{"openai", `{"type":"object","properties":{"pattern":{"pattern":"^(?!x)"},"b":{"pattern":"^a+$"}}}`,
		`{"type":"object","properties":{"pattern":{"description":"Must match ^(?!x)"},"b":{"pattern":"^a+$"}}}`},
	{"openai", `{"type":"object","properties":{"a":{"type":"array","items":[{"type":"int"}],"additionalItems":false}}}`,
		`{"type":"object","properties":{"a":{"type":"array","items":{},"prefixItems":[{"type":"integer"}],"maxItems":1}}}`},
	{"anthropic", `{"type":"object","oneOf":[{"properties":{"k":{"const":1},"a":{}},"required":["k","a"]},{"properties":{"k":{"const":2},"b":{}},"required":["k","b"]}]}`,
		`{"type":"object","properties":{"k":{"anyOf":[{"const":1},{"const":2}]},"a":{},"b":{}},"required":["k"],"description":"Give k and a, or k and b."}`},
	{"anthropic", `{"allOf":[{"$ref":"#/definitions/A"},{"properties":{"a":{"maximum":1.50}},"required":["a"]}],"definitions":{"A":{"properties":{"a":{"type":"number"}}}}}`,
		`{"type":"object","properties":{"a":{"allOf":[{"type":"number"},{"maximum":1.50}]}},"required":["a"]}`},
	{"anthropic", `{"type":"object","properties":{"a":{"minimum":0,"exclusiveMinimum":true,"required":true,"description":null},"b":"string","c":{"type":"any","maxLength":"9"}}}`,
		`{"type":"object","properties":{"a":{"exclusiveMinimum":0},"b":{"type":"string"},"c":{"maxLength":9}},"required":["a"]}`},
	{"anthropic", `{"type":"object","properties":{"a":{"$ref":"https://example.com/a.json"},"b":{"$ref":"#it"},"c":{"$anchor":"it","type":"string","nullable":true}}}`,
		`{"type":"object","properties":{"a":{},"b":{"$ref":"#/$defs/it"},"c":{"type":["string","null"]}},"$defs":{"it":{"type":["string","null"]}}}`},
	{"anthropic", `{"type":"object","properties":{"$top":{}},"required":["$top"],"dependencies":{"$top":["b"]},"default":{"$top":1}}`,
		`{"type":"object","properties":{"top_81bf98e4":{}},"required":["top_81bf98e4"],"default":{"top_81bf98e4":1},"dependentRequired":{"top_81bf98e4":["b"]},"dependentSchemas":{}}`},
	{"gemini", `{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"$schema":{}},"required":["a"]}`,
		`{"type":"object","properties":{"$schema":{},"a":{}},"required":["a"]}`},
	{"gemini", `{"type":"object","properties":{"n":{"$ref":"#/$defs/Node","title":"N"}},"$defs":{"Node":{"properties":{"next":{"$ref":"#/$defs/Node"}},"required":["next"]}}}`,
		`{"type":"object","properties":{"n":{"title":"N","anyOf":[{"$ref":"#/$defs/Node"}]}},"$defs":{"Node":{"properties":{"next":{"description":"Has the same form as the enclosing Node."}},"required":["next"]}}}`},
}

func TestExportRepairs(t *testing.T) {
	envelopes := map[modelrules.Provider]string{
		"openai":    `{"type":"function","function":{"name":"t","description":"t","parameters":%s}}`,
		"anthropic": `{"name":"t","description":"t","input_schema":%s}`,
		"gemini":    `{"name":"t","description":"t","parametersJsonSchema":%s}`,
	}
	for _, c := range exportRepairs {
		if modelrules.Check(c.provider, []json.RawMessage{fmt.Appendf(nil, envelopes[c.provider], c.schema)}) == nil {
			t.Errorf("%s takes %s unrepaired", c.provider, c.schema)
		}
		tool := exportEcho{name: "t", schema: c.schema}
		if got := string(exporters[c.provider]([]toolmux.Tool{tool})[0]); got != fmt.Sprintf(envelopes[c.provider], c.want) {
			t.Errorf("%s\n got %s\nwant %s", c.schema, got, c.want)
		}
		exportCheck(t, tool)
	}
}

func TestExportLeavesASoundSchemaAlone(t *testing.T) {
	const schema = `{"type":"object","properties":{"z":{"oneOf":[{"$ref":"#/$defs/A"},{"maximum":9007199254740993}]},"a":{"x-unit":"cm"}},"additionalProperties":true,"$defs":{"A":{"type":"string"}}}`
	for provider, export := range exporters {
		if got := string(export([]toolmux.Tool{exportEcho{name: "t", schema: schema}})[0]); !strings.Contains(got, schema) {
			t.Errorf("%s: %s", provider, got)
		}
	}
}

func TestExportOddTools(t *testing.T) {
	deep := strings.Repeat(`{"properties":{"a":`, 2000) + "{}" + strings.Repeat("}}", 2000)
	exportCheck(t, exportEcho{name: "a b"}, exportEcho{name: "a b"}, exportEcho{name: strings.Repeat("9", 99), schema: "{"},
		exportEcho{name: "deep", schema: deep}, exportEcho{name: "self", schema: `{"$ref":"#"}`})
}

func FuzzExport(f *testing.F) {
	for _, c := range exportRepairs {
		f.Add(c.schema)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		tool := exportEcho{name: "t", schema: schema}
		exportCheck(t, tool)
		if got := toolmux.ToAnthropic([]toolmux.Tool{tool})[0]; !utf8.Valid(got) {
			t.Errorf("not UTF-8: %q", got)
		}
	})
}

func BenchmarkExport(b *testing.B) {
	for _, size := range []int{10, 1000, 10000} {
		var schema strings.Builder
		for i := range size {
			fmt.Fprintf(&schema, `"p[%d]":{"type":"array","description":"Some values."},`, i)
		}
		tools := []toolmux.Tool{exportEcho{name: "t", schema: `{"anyOf":[{"properties":{` + schema.String() + `"z":{"$ref":"#"}}}]}`}}
		for provider, export := range exporters {
			b.Run(fmt.Sprint(provider, "/", size), func(b *testing.B) {
				for b.Loop() {
					export(tools)
				}
			})
		}
	}
}

func TestExportedNamesArriveRestored(t *testing.T) {
	long := strings.Repeat("x", 65)
	tk, _, _ := searchKit(t, toolmux.Options{Tools: []toolmux.Tool{exportEcho{name: "t",
		schema: `{"properties":{"top":{},"$top":{},"城市":{},"` + long + `":{},"list":{"items":{"$ref":"#"}}}}`}}})
	var exported struct {
		Schema struct{ Properties map[string]any } `json:"input_schema"`
	}
	if err := json.Unmarshal(toolmux.ToAnthropic(tk.Tools())[0], &exported); err != nil {
		t.Fatal(err)
	}
	const form = `{ %q: 1.50, "in": [{%[1]q:%q}]}`
	want := map[string]bool{"top": true, "$top": true, "城市": true, long: true, "list": true}
	for alias := range exported.Schema.Properties {
		result, err := tk.Execute(t.Context(), "t", fmt.Appendf(nil, form, alias, alias))
		if err != nil {
			t.Fatal(err)
		}
		maps.DeleteFunc(want, func(name string, _ bool) bool { return result.Text() == fmt.Sprintf(form, name, alias) })
	}
	if len(want) > 0 {
		t.Errorf("never arrived: %v", want)
	}
}

func ExampleToolkit_ExecuteForModel() {
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("time", "Tell the time.", func(context.Context, struct{}) (string, error) { return "noon", nil }),
	}})
	defer tk.Close()
	fmt.Println(tk.ExecuteForModel(ctx, "time", nil))
	fmt.Println(tk.ExecuteForModel(ctx, "call_tool", json.RawMessage(`{"name":"time"}`)))
	fmt.Println(tk.ExecuteForModel(ctx, "date", nil))
	// Output:
	// noon [] false
	// noon [] false
	// unknown tool: "date" [] true
}

func ExampleToolInfo_OpenAISchema() {
	info := toolmux.ToolInfo{InputSchema: json.RawMessage(`{"properties":{"tags":{"type":"array"}}}`)}
	fmt.Printf("%s\n%s\n%s\n", info.OpenAISchema(), info.AnthropicSchema(), info.GeminiSchema())
	// Output:
	// {"properties":{"tags":{"type":"array","items":{}}},"type":"object"}
	// {"properties":{"tags":{"type":"array"}},"type":"object"}
	// {"properties":{"tags":{"type":"array","items":{}}},"type":"object"}
}
