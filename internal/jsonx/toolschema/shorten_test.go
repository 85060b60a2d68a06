package toolschema_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestShortenFitsAndRefusesNothingValid(t *testing.T) {
	long := strings.Repeat("Many words here. ", 100)
	schema := json.RawMessage(fmt.Sprintf(`{"type":"object","required":["tree"],"additionalProperties":false,"properties":{
		"tree":{"allOf":[{"$ref":"#/definitions/tree"}],"description":%[1]q},
		"either":{"oneOf":[{"properties":{"a":{"type":"string"}},"required":["a"]},{"properties":{"b":{}},"required":["b"]}]},
		"pair":{"items":[{"type":"string"}],"additionalItems":{"type":"number"}},
		"tagged":{"patternProperties":{"^x":{}},"additionalProperties":false},
		"map":{"properties":{"n":{"type":"number"}},"additionalProperties":{"type":"string"}},
		"loop":{"$ref":"#/definitions/loop"},
		"maybe":{"type":"string","nullable":true,"description":%[1]q}},
		"definitions":{"loop":{"anyOf":[{"type":"string"},{"type":"array","items":{"$ref":"#/definitions/loop"}}]},
		"tree":{"type":"object","additionalProperties":false,"properties":{"name":{"type":"string","description":%[1]q},
			"children":{"type":"array","items":{"$ref":"#/definitions/tree"}}}}}}`, long))
	args := json.RawMessage(`{"tree":{"name":"a","children":[{"children":[{"name":"b"}]}]},"either":{"a":"x"},"pair":["a",1],` +
		`"tagged":{"x1":1},"map":{"n":1,"s":"t"},"loop":[["a"]],"maybe":null}`)
	for limit := 17; limit < len(schema)+100; limit += 1 + limit/8 {
		short := toolschema.Shorten(schema, limit)
		if err := check.Must(typeschema.NewChecker(short))(t).Check(args); err != nil || len(short) > limit {
			t.Fatalf("within %d bytes: %s: %v", limit, short, err)
		}
	}
	check.Equal(t, string(toolschema.Shorten(schema, 100)), `{"type":"object","required":["tree"],"properties":{"tree":{"type":"object"}}}`)
	check.Holds(t, string(toolschema.Shorten(schema, 4000)), `"children":{"type":"array","items":{"type":"object"`, `"description":"Many words here. Many`)
}
