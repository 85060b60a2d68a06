package main

import (
	"bufio"
	"encoding/json"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
)

func TestAsk(t *testing.T) {
	form := toolmux.Request{Message: "Order", Schema: json.RawMessage(`{"type": "object", "required": ["size", "count"], "properties": {
		"size": {"type": "string", "enum": ["small", "large"]},
		"count": {"type": "integer", "maximum": 5, "description": "How many"},
		"gift": {"type": "boolean", "default": false},
		"extras": {"type": "array", "items": {"anyOf": [{"const": "a", "title": "Apple"}, {"const": "b", "title": "Bean"}]}},
		"note": {"type": "string"}}}`)}
	approval := toolmux.Request{Kind: toolmux.RequestApproval, Message: "Pay?"}
	for _, c := range []struct {
		request     toolmux.Request
		typed, want string
	}{
		{form, "2\n3\n\n\n\n", `accept {"count":3,"gift":false,"size":"large"}`},
		{form, "\nhuge\nsmall\nmany\nNaN\n1.5\n6\n5\nmaybe\ny\napple, 2\n42\n", `accept {"count":5,"extras":["a","b"],"gift":true,"note":"42","size":"small"}`},
		{form, "small\n", "cancel "},
		{approval, "Yes\n", "accept {}"},
		{approval, "\n", "decline "},
		{toolmux.Request{URL: "https://example.com"}, "y\n", "accept "},
	} {
		var shown strings.Builder
		p := &prompter{in: bufio.NewReader(strings.NewReader(c.typed)), out: &screen{Writer: &shown}}
		answer, err := p.ask(t.Context(), c.request)
		if got := string(answer.Action) + " " + string(answer.Content); err != nil || got != c.want {
			t.Errorf("%q gave %s, %v; want %s\n%s", c.typed, got, err, c.want, &shown)
		}
	}
}

func TestTableFitsWideText(t *testing.T) {
	got := (&screen{}).table([][]cell{{{text: "工具"}, {text: "一二三四五"}}, {{text: "a"}, {text: "\u202eb"}}}, 13)
	if want := "工具  一二三…\na     \\u202eb\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
