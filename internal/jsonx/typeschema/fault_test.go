package typeschema

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestAFaultNamesItsPlaceAndItsCause(t *testing.T) {
	const message = `{"oneOf":[` +
		`{"type":"object","properties":{"role":{"const":"user"},"text":{"type":"string","maxLength":3}},"required":["text"]},` +
		`{"type":"object","properties":{"role":{"enum":["system"]}},"required":["rules"]}]}`
	for _, c := range [][3]string{
		{`{"properties":{"items":{"items":` + message + `}}}`, `{"items":[{"role":"tool"}]}`, "body.items[0].role: must be user or system"},
		{message, `{"role":"user","text":"long"}`, "body.text: must have at most 3 characters, not 4"},
		{message, `{"role":"system"}`, `body: "rules" is required`},
		{`{"maximum":50}`, `99`, "body: must be at most 50"},
		{`{"exclusiveMinimum":0.5}`, `0`, "body: must be more than 0.5"},
		{`{"type":"string"}`, `null`, "body: must be a string, not null"},
		{`{"type":"integer"}`, `1.5`, "body: must be an integer, not 1.5"},
		{`{"anyOf":[{"type":"string"},{"type":"null"}]}`, `[]`, "body: must be a string or null, not a list"},
		{`{"anyOf":[{"type":"null"},{"type":"array","items":{"pattern":"^a"}}]}`, `["a","b"]`, "body[1]: must match ^a"},
		{`{"enum":["a b","1",1,""]}`, `2`, `body: must be "a b", "1", 1 or ""`},
		{`{"required":["a","b"]}`, `{}`, `body: "a" and "b" are required`},
		{`{"anyOf":[{"required":["a"]},{"required":["b"]}]}`, `{}`, `body: "a" is required, or "b" is required`},
		{`{"properties":{"a":{},"b":{}},"additionalProperties":false}`, `{"c":1}`, `body: "c" is not a known field; use a or b`},
		{`{"oneOf":[{},{"type":"number"}]}`, `1`, "body: must fit exactly one of its alternatives, and fits 2"},
		{`{"uniqueItems":true}`, `[1,2,1]`, "body[2]: must not repeat an earlier item"},
		{`{"if":{"required":["a"]},"then":{"properties":{"b":{"minItems":1}}}}`, `{"a":1,"b":[]}`, "body.b: must not be empty"},
		{`{"properties":{"next":{"$ref":"#/properties/body"},"n":{"not":{"const":0}}}}`, `{"next":{"next":{"n":0}}}`, "body.next.next.n: is not allowed"},
		{`{"contains":{"const":1}}`, `[2]`, "body: must have an item of the kind that its schema requires"},
	} {
		checker := check.Must(NewChecker(json.RawMessage(`{"properties":{"body":` + c[0] + `}}`)))(t)
		check.Same(t, checker.Check(json.RawMessage(`{"body":`+c[1]+`}`)), c[2])
	}
}

func TestAFaultFarDownStillGetsAnError(t *testing.T) {
	checker := check.Must(NewChecker(json.RawMessage(`{"properties":{"next":{"$ref":"#"}},"type":"object"}`)))(t)
	check.Holds(t, checker.Check(json.RawMessage(strings.Repeat(`{"next":`, 500)+"null"+strings.Repeat("}", 500))), `null has type "null", want "object"`)
}
