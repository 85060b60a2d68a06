package textform_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/textform"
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
}

func TestRead(t *testing.T) {
	for _, c := range cases {
		content, accepted, err := textform.Read(c.schema, c.text)
		got := string(content)
		if err != nil {
			got = "error"
		} else if !accepted {
			got = "declined"
		}
		if got != c.want {
			t.Errorf("%q for %s: got %s, want %s", c.text, c.schema, got, c.want)
		}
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
		trip: "Reply with a line for each field, or with a JSON object:\ncity: text (Where to)\nnights: a number, optional",
	} {
		if got := textform.Hint(form(properties, "city")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range cases {
		f.Add(string(c.schema), c.text)
	}
	f.Fuzz(func(t *testing.T, schema, text string) {
		textform.Hint([]byte(schema))
		if content, _, _ := textform.Read([]byte(schema), text); content != nil && (!json.Valid(content) || !strings.HasPrefix(string(content), "{")) {
			t.Errorf("the content is %q", content)
		}
	})
}
