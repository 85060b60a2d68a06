package yamljson_test

import (
	"encoding/json"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/jsonx/yamljson"
	"github.com/toolmux/toolmux/internal/testing/check"
)

var examples = map[string]string{
	"z: [1.10, 0x10, True, no, ~, 2027-01-02]\na: .inf":            `{"z":[1.10,16,true,"no",null,"2027-01-02"],"a":".inf"}`,
	"- &a {x: 1, y: 1}\n- &b {y: 2, z: 2}\n- {x: 3, <<: [*a, *b]}": `[{"x":1,"y":1},{"y":2,"z":2},{"y":1,"z":2,"x":3}]`,
	"a: &key b\n*key : c": `{"a":"b","b":"c"}`,
}

func TestConvert(t *testing.T) {
	for text, want := range examples {
		var root yaml.Node
		check.Equal(t, yaml.Unmarshal([]byte(text), &root), nil)
		check.Equal(t, string(check.Must(yamljson.Convert(&root, yamljson.Options{MaxSize: 100}))(t)), want)
	}
}

// Any document is refused, or becomes valid JSON that passes the limit by no more than its last value.
func FuzzConvert(f *testing.F) {
	for text := range examples {
		f.Add(text, false)
	}
	f.Add("a: &a [*a]\nb: &b {<<: *b}", true)
	f.Fuzz(func(t *testing.T, text string, asText bool) {
		const limit = 4096
		var root yaml.Node
		if yaml.Unmarshal([]byte(text), &root) != nil {
			return
		}
		out, err := yamljson.Convert(&root, yamljson.Options{MaxSize: limit, OddNumbersAsText: asText})
		if err == nil && (!json.Valid(out) || len(out) > 2*limit+6*len(text)) {
			t.Errorf("got %s", out)
		}
	})
}
