package textform_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/ask/textform"
)

func form(properties string, required ...string) json.RawMessage {
	names, _ := json.Marshal(required)
	return json.RawMessage(`{"properties":{` + properties + `},"required":` + string(names) + `}`)
}

const trip = `"city":{"type":"string","description":"Where to"},"nights":{"type":"integer"}`

var cases = []struct {
	schema     json.RawMessage
	text, want string
}{
	{nil, " Yes, go ahead.\n", ""},
	{form(""), "No thanks", "declined"},
	{nil, "yes?", "error"},
	{nil, "yes, unless it costs money", "error"},
	{nil, "", "error"},
	{form(`"a":{"type":"string"}`), "no", `{"a":"no"}`},
	{form(`"a":{"type":"string"}`), "a: 1\nb: 2", `{"a":"a: 1\nb: 2"}`},
	{form(`"a":{"type":"string"}`), `{"b":1}`, `{"a":"{\"b\":1}"}`},
	{form(`"a":{"type":"string"}`), " ", "error"},
	{form(`"a":{"type":"boolean"}`), "No", `{"a":false}`},
	{form(`"a":{"type":"number"}`), "-1.50", `{"a":-1.50}`},
	{form(`"a":{"type":"number"}`), "1,5", `{"a":"1,5"}`}, // which the schema then refuses
	{form(`"a":{"enum":["Red","Blue"]}`), "blue", `{"a":"Blue"}`},
	{form(`"a":{"enum":["A","a"]}`), "a", `{"a":"a"}`},
	{form(`"a":{"type":"array","items":{"anyOf":[{"const":"X"},{"const":"Y"}]}}`), "x, y", `{"a":["X","Y"]}`},
	{form(`"a":{"type":"array"}`), `["x, y"]`, `{"a":["x, y"]}`},
	{form(trip), "Nights: 2\r\n\r\ncity: Oslo: centre", `{"nights":2,"city":"Oslo: centre"}`},
	{form(trip), `{"city": "Oslo"}`, `{"city": "Oslo"}`},
	{form(trip, "city"), "Oslo", `{"city":"Oslo"}`},
	{form(trip), "Oslo", "error"},
	{form(trip, "city"), "no", "declined"},
}

func check(t *testing.T, schema json.RawMessage, approval bool, text, want string) {
	t.Helper()
	content, accepted, err := textform.Read(schema, approval, text)
	got := string(content)
	if err != nil {
		got = "error"
	} else if !accepted {
		got = "declined"
	}
	if got != want {
		t.Errorf("%q for %s: got %s, want %s", text, schema, got, want)
	}
}

func TestRead(t *testing.T) {
	for _, c := range cases {
		check(t, c.schema, false, c.text, c.want)
	}
}

func TestFreeTextApprovesNothing(t *testing.T) {
	for text, want := range map[string]string{"no": "declined", "don't": "error", "yes": "", "note: fine": `{"note":"fine"}`} {
		check(t, form(`"note":{"type":"string"}`), true, text, want)
	}
	for text, want := range map[string]string{"no": "declined", "maybe": "error", "yes": `{"sure":true}`} {
		check(t, form(`"sure":{"type":"boolean"}`), true, text, want)
	}
}

func TestHint(t *testing.T) {
	for properties, want := range map[string]string{
		``:                       "Reply yes or no.",
		`"a":{}`:                 "",
		`"a":{"type":"boolean"}`: "Reply with yes or no.",
		`"a":{"enum":["x","y"]}`: "Reply with one of x, y.",
		`"a":{"type":"array"}`:   "Reply with a list with commas.",
		`"a":{"type":"array","items":{"enum":["x"]}}`: "Reply with any of x.",
		trip: "Reply no, or with a line for each field:\ncity: text (Where to)\nnights: a number, optional",
	} {
		if got := textform.Hint(form(properties, "city"), false); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range cases {
		f.Add(string(c.schema), false, c.text)
	}
	f.Fuzz(func(t *testing.T, schema string, approval bool, text string) {
		textform.Hint([]byte(schema), approval)
		if content, _, _ := textform.Read([]byte(schema), approval, text); content != nil && (!json.Valid(content) || !strings.HasPrefix(string(content), "{")) {
			t.Errorf("the content is %q", content)
		}
	})
}
