package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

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
