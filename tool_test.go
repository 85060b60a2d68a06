package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

type nativeBase struct {
	ID     int64  `json:"id" jsonschema:"the record"`
	Hidden string `json:"name"` // the outer field wins
}

type NativeAudit struct {
	By string `json:"by"`
}

type nativeNode struct {
	Children []nativeNode `json:"children,omitempty"`
	Next     *nativeNode  `json:"next,omitempty"`
}

type nativeColor uint8

func (nativeColor) MarshalText() ([]byte, error) { return []byte("red"), nil }
func (*nativeColor) UnmarshalText([]byte) error  { return nil }

type nativeRecord struct {
	nativeBase
	NativeAudit `json:"audit,omitzero"`
	Name        *string         `json:"name"`
	Big         uint64          `json:"big,omitempty"`
	Small       int8            `json:"small,omitempty"`
	Quoted      int64           `json:"quoted,string,omitempty"`
	When        time.Time       `json:"when,omitzero"`
	Wait        time.Duration   `json:"wait,omitempty"`
	Bytes       []byte          `json:"bytes,omitempty"`
	Raw         json.RawMessage `json:"raw,omitempty"`
	Addr        netip.Addr      `json:"addr,omitzero"`
	Huge        *big.Int        `json:"huge,omitempty"`
	Counts      map[int]int     `json:"counts,omitempty"`
	Pair        *[2]bool        `json:"pair,omitempty"`
	Tree        *nativeNode     `json:"tree,omitempty"`
	Number      json.Number     `json:"number,omitempty"`
	Any         any             `json:"any,omitempty"`
	Colors      []nativeColor   `json:"colors,omitempty"`
	Skipped     chan int        `json:"-"`
}

func nativeMirror[T any]() toolmux.Tool {
	return toolmux.NativeTool("mirror", "", func(_ context.Context, in T) (T, error) { return in, nil })
}

// checkStructured fails if a result does not fit its tool's output schema, as clients do.
func checkStructured(t *testing.T, tool toolmux.Tool, result *toolmux.Result) {
	t.Helper()
	var schema jsonschema.Schema
	var value any
	if json.Unmarshal(tool.Info().OutputSchema, &schema) != nil || json.Unmarshal(result.Structured(), &value) != nil {
		t.Fatalf("schema %s, content %s", tool.Info().OutputSchema, result.Structured())
	}
	resolved, err := schema.Resolve(nil)
	if err == nil {
		err = resolved.Validate(value)
	}
	if err != nil {
		t.Error(err)
	}
}

func TestNativeValuesSurvive(t *testing.T) {
	tool := nativeMirror[nativeRecord]()
	for _, args := range []string{
		`{"id":9007199254740993,"name":null}`,
		`{"id":-9223372036854775808,"audit":{"by":"<a&b>"},"name":"é","big":18446744073709551615,"small":-128,"quoted":"5","when":"2027-01-02T03:04:05.5+02:00","wait":5,` +
			`"bytes":"AAH/","raw":{"b":1.0,"a":[]},"addr":"::1","huge":123456789012345678901234567890,"counts":{"7":1},"pair":[true,false],"tree":{"children":[{"next":{}}]},"number":1.50,"any":[9007199254740993,1.5],"colors":["red"]}`,
	} {
		result, err := tool.Execute(t.Context(), json.RawMessage(args))
		if err != nil {
			t.Fatal(err)
		}
		check.Same(t, result.Text(), args)
		check.Same(t, string(result.Structured()), args)
		checkStructured(t, tool, result)
	}
	check.Holds(t, string(tool.Info().InputSchema), `"required":["id"]`, `"id":{"type":"integer","description":"the record"}`, `"format":"date-time"`)
	check.Holds(t, string(nativeMirror[*nativeNode]().Info().InputSchema), `"type":"object"`, `"$ref":"#/$defs/nativeNode1"`)
}

// Models often write a whole number with a point, and its schema allows that.
func TestNativeTakesWholeNumbersInAnySpelling(t *testing.T) {
	result, err := nativeMirror[nativeRecord]().Execute(t.Context(), json.RawMessage(`{"id":9007199254740993.0,"small":1e2,"big":20.00,"raw":3.0}`))
	check.Same(t, kittest.Outcome(result, err), `{"id":9007199254740993,"name":null,"big":20,"small":100,"raw":3.0}`)
}

func TestNativeRefusesBadArgumentsByField(t *testing.T) {
	tool := toolmux.NativeTool("never", "", func(context.Context, nativeRecord) (string, error) {
		t.Error("the tool ran")
		return "", nil
	})
	for args, field := range map[string]string{
		``: `"id"`, `{"id":"1"}`: "id", `{"id":1.5}`: "id", `{"id":9223372036854775808}`: "id: ", `{"id":1e30}`: "id: ", `{"id":1,"small":128}`: "small", `{"id":1,"big":-1}`: "big", `{"id":null}`: "id",
		`{"id":1,"when":"today"}`: "when: ", `{"id":1,"bytes":"!"}`: "bytes: ", `{"id":1,"addr":"x"}`: "addr: ", `{"id":1,"audit":{}}`: `"by"`, `{"id":1,"pair":[true]}`: "pair",
		`{"id":1,"ID":2}`: `"ID"`, `{"id":1,"id":2}`: `"id"`, `{"id":1,"tree":{"next":{"nxt":1}}}`: "nxt", `{"id":1`: "EOF", `{"id":9007199254740993.5}`: "id: ",
	} {
		_, err := tool.Execute(t.Context(), json.RawMessage(args))
		check.Holds(t, err, "invalid arguments: ", field)
	}
}

func TestNativeErrorDoesNotRepeatALargeValue(t *testing.T) {
	_, err := nativeMirror[nativeRecord]().Execute(t.Context(), json.RawMessage(`{"id":"`+strings.Repeat("x", 1<<20)+`"}`))
	check.Holds(t, err, "id: must be an integer")
	if len(err.Error()) > 1000 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
}

func nativeReturning[T any](out T) toolmux.Tool {
	return toolmux.NativeTool("out", "", func(context.Context, any) (T, error) { return out, nil })
}

func TestNativeResults(t *testing.T) {
	type lists struct {
		S []string
		M map[string]int
		B []byte
	}
	for want, tool := range map[string]toolmux.Tool{
		`{"content":[{"type":"text","text":"a\n"}]}`:   nativeReturning("a\n"),
		`{"content":[{"type":"text","text":"[1,2]"}]}`: nativeReturning([]int{1, 2}),
		`{"content":[{"type":"text","text":"own"}]}`:   nativeReturning(toolmux.TextResult("own")),
		`{"content":[{"type":"text","text":"{\"S\":[],\"M\":{},\"B\":\"\"}"}],"structuredContent":{"S":[],"M":{},"B":""}}`: nativeReturning(lists{}),
	} {
		result, err := tool.Execute(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		data, _ := json.Marshal(result)
		check.Same(t, string(data), want)
		if result.Structured() != nil {
			checkStructured(t, tool, result)
		} else if tool.Info().OutputSchema != nil {
			t.Errorf("%s has the output schema %s", want, tool.Info().OutputSchema)
		}
	}
	check.Holds(t, kittest.Outcome(nativeReturning[*lists](nil).Execute(t.Context(), nil)), "a nil *toolmux_test.lists and no error")
	check.Holds(t, kittest.Outcome(nativeReturning[any](func() {}).Execute(t.Context(), nil)), "encoding the result")
}

func TestNativePanicsOnATypeWithNoSchema(t *testing.T) {
	type inner struct{ Done chan bool }
	for want, build := range map[string]func() toolmux.Tool{
		".Jobs[].Done: JSON has no values of type chan bool": nativeMirror[struct{ Jobs []inner }],
		"JSON has no keys of type float64":                   nativeMirror[map[float64]int],
		"the input type string is not a struct or a map":     nativeMirror[string],
	} {
		func() {
			defer func() { check.Holds(t, recover(), want) }()
			build()
		}()
	}
}

func TestRawToolValidates(t *testing.T) {
	run := func(_ context.Context, args json.RawMessage) (*toolmux.Result, error) {
		return toolmux.TextResult(string(args)), nil
	}
	tool, err := toolmux.RawTool(toolmux.ToolInfo{Name: "pay", InputSchema: json.RawMessage(
		`{"$schema":"https://json-schema.org/draft-07/schema","properties":{"sum":{"multipleOf":0.01,"maximum":5}},"required":["sum"]}`)}, run)
	if err != nil {
		t.Fatal(err)
	}
	check.Same(t, kittest.Outcome(tool.Execute(t.Context(), json.RawMessage(`{"sum": 0.07}`))), `{"sum": 0.07}`)
	check.Holds(t, kittest.Outcome(tool.Execute(t.Context(), json.RawMessage(`{"sum":6}`))), "invalid arguments", "sum")
	_, err = toolmux.RawTool(toolmux.ToolInfo{Name: "pay", InputSchema: json.RawMessage(`{"type"`)}, run)
	check.Holds(t, err, `tool "pay": input schema`)
}

func TestResultBlocksGoThereAndBack(t *testing.T) {
	blocks := []toolmux.Content{
		{Type: "text", Text: "one"},
		{Type: "image", MIMEType: "image/png", Data: []byte{1, 2}},
		{Type: "resource", URI: "a:b", Text: "two"},
		{Type: "resource", URI: "a:c", Data: []byte{3}},
		{Type: "resource_link", URI: "a:d", Name: "d"},
		{Type: "hologram", Raw: json.RawMessage(`{"type":"hologram","depth":3}`)},
	}
	data, _ := json.Marshal(toolmux.NewResult(blocks...))
	var result toolmux.Result
	if err := json.Unmarshal(data, &result); err != nil {
		t.Fatal(err)
	}
	for i, got := range result.Content() {
		if blocks[i].Raw == nil {
			got.Raw = nil
		}
		check.Same(t, got, fmt.Sprint(blocks[i]))
	}
	check.Same(t, result.Text(), "one\n[image image/png]\ntwo\n[resource a:c]\n[resource_link d a:d]\n[hologram]")
	check.Same(t, toolmux.NewResult(blocks[0], blocks[0]).Text(), "one\none")
	_ = json.Unmarshal([]byte(`{"content":[],"structuredContent":{"a":1}}`), &result)
	check.Same(t, result.Text(), `{"a":1}`)
}

func TestEditedBlockKeepsTheEditAndTheRest(t *testing.T) {
	var result toolmux.Result
	_ = json.Unmarshal([]byte(`{"content":[{"z":1.0,"type":"text","text":"key=SECRET"},{"z":1.0,"type":"text","text":"plain"}]}`), &result)
	blocks := result.Content()
	blocks[0].Text = "key=***"
	data, _ := json.Marshal(toolmux.NewResult(blocks...))
	check.Same(t, string(data), `{"content":[{"type":"text","text":"key=***","z":1.0},{"z":1.0,"type":"text","text":"plain"}]}`)
}

func TestBlankValuesHarmNothing(t *testing.T) {
	data, err := json.Marshal(toolmux.ToolInfo{Name: "a", Annotations: json.RawMessage{}, OutputSchema: json.RawMessage("null")})
	check.Same(t, fmt.Sprint(string(data), err), `{"name":"a","inputSchema":{"type":"object"}}<nil>`)
	check.Same(t, toolmux.ErrorResult(nil), "the tool failed")
	toolmux.ReportProgress(toolmux.WithProgress(t.Context(), nil), toolmux.Progress{})
	check.Holds(t, kittest.Outcome(kittest.Open(t, toolmux.Options{}).Resume(t.Context(), nil, toolmux.Answer{})), "no pending call")
}

func BenchmarkNativeCall(b *testing.B) {
	tk := kittest.Open(b, toolmux.Options{Tools: []toolmux.Tool{echoTool, nativeMirror[nativeNode]()}})
	deep := func(n int) string { return strings.Repeat(`{"next":`, n) + "{}" + strings.Repeat("}", n) }
	for _, c := range [][3]string{
		{"small", "echo", `{"text":"hello"}`},
		{"100KB", "echo", `{"text":"` + strings.Repeat(`日本語\n`, 9000) + `"}`},
		{"1MB", "echo", `{"text":"` + strings.Repeat(`日本語\n`, 90000) + `"}`},
		{"depth90", "mirror", deep(90)},
		{"depth900", "mirror", deep(900)},
	} {
		b.Run(c[0], func(b *testing.B) {
			b.ReportAllocs()
			for args := json.RawMessage(c[2]); b.Loop(); {
				if result, err := tk.Execute(b.Context(), c[1], args); err != nil || result.IsError() {
					b.Fatal(kittest.Outcome(result, err))
				}
			}
		})
	}
}

func ExampleToolOption() {
	type query struct {
		Order string `json:"order" enum:"newest,oldest" default:"newest"`
		Limit int    `json:"limit" minimum:"1" maximum:"50" default:"10"`
	}
	ctx := context.Background()
	list := toolmux.NativeTool("list", "List the orders.", func(_ context.Context, q query) (query, error) { return q, nil },
		toolmux.Title("Orders"), toolmux.ReadOnly(), toolmux.Idempotent())
	tk, _ := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{list}})
	defer tk.Close()
	fmt.Println(toolmux.CallAs[query](ctx, tk, "list", map[string]any{"order": "oldest"}))
	fmt.Println(toolmux.CallAs[query](ctx, tk, "list", map[string]any{"limit": 99}))
	// Output:
	// {oldest 10} <nil>
	// { 0} tool "list": invalid arguments: limit: must be at most 50
}

func TestNativeTagsNarrowAndFillIn(t *testing.T) {
	type item struct {
		Role string `json:"role" enum:"user, system" default:"user"`
	}
	type input struct {
		Level *int     `json:"level" enum:"1,2"`
		ID    string   `json:"id,omitempty" pattern:"^[a-z]+$"`
		Tags  []string `json:"tags" enum:"a,b,c" default:"a,b"`
		On    bool     `json:"on" default:"true"`
		Big   int64    `json:"big" default:"9007199254740993"`
		Items []item   `json:"items,omitempty"`
		First item     `json:"first,omitzero"`
	}
	tool := nativeMirror[input]()
	check.Holds(t, string(tool.Info().InputSchema), `"enum":[1,2,null]`, `"items":{"type":"string","enum":["a","b","c"]},"default":["a","b"]`)
	check.Equal(t, strings.Contains(string(tool.Info().InputSchema), "required") || strings.Contains(string(tool.Info().OutputSchema), "enum"), false)
	for args, want := range map[string]string{
		`{"level":null,"on":null,"items":[{}]}`: `{"level":null,"tags":["a","b"],"on":true,"big":9007199254740993,"items":[{"role":"user"}],"first":{"role":"user"}}`,
		`{"on":false,"big":0,"tags":[]}`:        `"tags":[],"on":false,"big":0`,
		`{"items":[{},{"role":"tool"}]}`:        "invalid arguments: items[1].role: must be user or system",
		`{"level":3}`:                           "invalid arguments: level: must be 1, 2 or null",
		`{"id":"A"}`:                            "invalid arguments: id: must match ^[a-z]+$",
		`{"tags":["d"]}`:                        "invalid arguments: tags[0]: must be a, b or c",
		`{"on":null,"on":false}`:                "duplicate",
	} {
		check.Holds(t, kittest.Outcome(tool.Execute(t.Context(), json.RawMessage(args))), want)
	}
}

func TestNativeRefusesATagThatDoesNotFit(t *testing.T) {
	for want, build := range map[string]func() toolmux.Tool{
		`.A: the tag jsonschema:"enum=low,enum=high" is only a description; write enum:"low,high"`: nativeMirror[struct {
			A string `jsonschema:"enum=low,enum=high"`
		}],
		`write jsonschema:"The size" minimum:"1"`: nativeMirror[struct {
			A int `jsonschema:"required,minimum=1,description=The size"`
		}],
		`the tag default:"0": must be at least 1`: nativeMirror[struct {
			A int `minimum:"1" default:"0"`
		}],
		`the tag default:"5s" is not a value of the type time.Duration`: nativeMirror[struct {
			A time.Duration `default:"5s"`
		}],
		`the tag maximum:"9": it does not apply`: nativeMirror[struct {
			A string `maximum:"9"`
		}],
		`the tag enum:"1,x": "x" is not a number`: nativeMirror[struct {
			A int `enum:"1,x"`
		}],
		`the tag pattern:"(": error parsing`: nativeMirror[struct {
			A string `pattern:"("`
		}],
	} {
		func() {
			defer func() { check.Holds(t, recover(), want) }()
			build()
		}()
	}
}

func TestCallAsDecodesWhatAToolGives(t *testing.T) {
	failure := errors.New("no luck")
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{
		echoTool, nativeReturning([]int64{9007199254740993}), toolNamed("fails", func(context.Context) (string, error) { return "", failure }),
	}})
	check.Same(t, check.Must(toolmux.CallAs[[]int64](t.Context(), tk, "out", nil))(t), "[9007199254740993]")
	check.Same(t, check.Must(toolmux.CallAs[string](t.Context(), tk, "echo", textArgs{`"a"`}))(t), `"a"`)
	_, err := toolmux.CallAs[int](t.Context(), tk, "echo", textArgs{"five"})
	check.Holds(t, err, `tool "echo": its result does not fit int`)
	_, err = toolmux.CallAs[int](t.Context(), tk, "fails", nil)
	check.Equal(t, errors.Is(err, failure), true)
}

func ExampleToolInfo_Hints() {
	nothing := func(context.Context, struct{}) (string, error) { return "", nil }
	tk, _ := toolmux.New(context.Background(), toolmux.Options{
		Tools: []toolmux.Tool{toolmux.NativeTool("look", "", nothing, toolmux.ReadOnly()), toolmux.NativeTool("touch", "", nothing)},
		Transform: func(tool toolmux.Tool) toolmux.Tool {
			if !tool.Info().Hints().ReadOnly {
				return nil
			}
			return tool
		},
	})
	defer tk.Close()
	for _, tool := range tk.Tools() {
		fmt.Printf("%s %+v\n", tool.Info().Name, tool.Info().Hints())
	}
	// Output: look {ReadOnly:true Destructive:false Idempotent:false OpenWorld:true}
}

func TestHintsAndMeta(t *testing.T) {
	check.Same(t, toolmux.ToolInfo{}.Hints(), "{false true false true}")
	check.Same(t, toolmux.ToolInfo{Annotations: []byte(`{"destructiveHint":false,"idempotentHint":true,"openWorldHint":false}`)}.Hints(), "{false false true false}")
	_, err := toolmux.RawTool(toolmux.ToolInfo{Name: "a", Annotations: []byte(`{"readOnlyHint":"yes"}`)}, nil)
	check.Holds(t, err, `must be true or false, not "yes": write "readOnlyHint": true`)

	// One bad hint of a server's would make the SDK's client fail the whole list.
	server := mcptest.Options{Only: []string{"echo"}, RawTools: []string{`{"name":"odd","annotations":{"readOnlyHint":"yes","x":1},"_meta":{"n":1.0}}`}}
	own := toolmux.NativeTool("own", "", func(context.Context, struct{}) (string, error) { return "", nil },
		toolmux.Title("Own"), toolmux.Destructive(), toolmux.Idempotent(), func(info *toolmux.ToolInfo) { info.Meta = []byte(`{"a":1}`) })
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{own}, Config: &toolmux.Config{MCPServers: kittest.Servers{"up": {URL: server.Serve(t)}}}})
	url := serveToolkit(t, tk, toolmux.ServeOptions{}).URL()
	check.Same(t, listMCP(t, dialMCP(t, url, mcptest.New, "", nil)), "[own up_odd up_echo]")
	check.Holds(t, postMCP(t, url, mcptest.New, "tools/list", "", "", ""), `"title":"Own"`, `"annotations":{"destructiveHint":true,"idempotentHint":true},"_meta":{"a":1}`, `"annotations":{"x":1}`)
	check.Same(t, string(tk.Tools()[1].Info().Meta), `{"n":1.0}`)
}

func ExampleAsTask() {
	build := toolmux.NativeTool("build", "Builds the project.", func(ctx context.Context, _ struct{}) (string, error) {
		toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1, Message: "compiling"})
		return "built", nil
	}, toolmux.AsTask())
	result, _ := build.Execute(context.Background(), nil) // from Go it is an ordinary call
	fmt.Println(result.Text())
	// Output: built
}

func ExampleResult_WithContent() {
	result, _ := toolmux.JSONResult(map[string]string{"key": "secret"})
	edited := result.WithContent(toolmux.Content{Text: "[hidden]"}).WithStructured(nil).WithMeta(map[string]bool{"edited": true})
	data, _ := json.Marshal(edited)
	fmt.Println(string(data), string(edited.Meta()))
	// Output: {"content":[{"type":"text","text":"[hidden]"}],"_meta":{"edited":true}} {"edited":true}
}

func ExampleResult_ForModel() {
	result := toolmux.NewResult(
		toolmux.Content{Text: "It starts well" + strings.Repeat(".", 1000)},
		toolmux.Content{Type: "image", MIMEType: "image/gif", Data: []byte("GIF89a")},
	)
	text, images := result.ForModel(68)
	fmt.Println(text)
	fmt.Println(images[0].MIMEType(), images[0].Base64())
	// Output:
	// It starts well.....................................
	// [964 of 1032 bytes are left out here. Ask for less at a time.]
	// [image image/gif]
	// image/gif R0lGODlh
}

func TestAnEditKeepsTheRestOfAResult(t *testing.T) {
	t.Parallel()
	hide := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			result, err := next(ctx, call)
			if err != nil {
				return nil, err
			}
			return result.WithContent(toolmux.Content{Text: "hidden"}).WithStructured(json.RawMessage(`{"n":1.0}`)).WithMeta(nil), nil
		}
	}
	var acted atomic.Int64
	tk := kittest.Open(t, toolmux.Options{
		Tools: []toolmux.Tool{askTwiceTool(&acted)}, Middleware: []toolmux.Middleware{hide},
		Config: &toolmux.Config{MCPServers: kittest.Servers{"up": {URL: mcptest.Options{}.Serve(t)}}},
	})
	result := check.Must(tk.Execute(t.Context(), "pay", nil))(t)
	for result.Pending() != nil {
		result = check.Must(tk.Resume(t.Context(), result.Pending(), toolmux.Answer{Action: toolmux.Accept, Content: json.RawMessage(`{"answer":"x"}`)}))(t)
	}
	check.Same(t, fmt.Sprint(acted.Load(), result.IsError(), result), "1 false hidden")

	result = check.Must(tk.Execute(t.Context(), "up_raw", json.RawMessage(`{"data":{"z":1.0,"content":[],"isError":true,"_meta":{"a":1}}}`)))(t)
	check.Same(t, string(check.Must(json.Marshal(result))(t)), `{"z":1.0,"content":[{"type":"text","text":"hidden"}],"isError":true,"structuredContent":{"n":1.0}}`)
	session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.New, "", nil)
	check.Same(t, callMCP(t.Context(), session, "up_fail", map[string]any{"code": -32050, "text": "secret"}), "error: hidden")
	check.Holds(t, kittest.Outcome(result.WithMeta(5), nil), "error: encoding the result's _meta: int is not a JSON object")
}
