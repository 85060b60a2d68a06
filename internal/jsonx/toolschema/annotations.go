package toolschema

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// HintNames holds the annotations that MCP defines as true or false.
var HintNames = []string{"readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"}

// CheckAnnotations returns an error if an annotation that MCP defines has a value of
// another type. Clients reject a whole list of tools for one of those.
func CheckAnnotations(annotations json.RawMessage) error {
	if rawjson.IsNull(annotations) {
		return nil
	}
	o, err := rawjson.ParseObject(annotations)
	if err != nil {
		return errors.New(`the annotations must be a JSON object, such as {"readOnlyHint":true}`)
	}
	i := slices.IndexFunc(o, illTyped)
	switch {
	case i < 0:
		return nil
	case o[i].Name == "title":
		return fmt.Errorf(`the annotation "title" must be a string, not %s`, o[i].Value)
	}
	return fmt.Errorf(`the annotation %[1]q must be true or false, not %[2]s: write %[1]q: true`, o[i].Name, o[i].Value)
}

// WellTypedAnnotations returns annotations less what [CheckAnnotations] refuses.
func WellTypedAnnotations(annotations json.RawMessage) json.RawMessage {
	o, err := rawjson.ParseObject(annotations)
	switch {
	case err != nil:
		return nil
	case slices.ContainsFunc(o, illTyped):
		return o.Drop(illTyped).JSON()
	}
	return annotations
}

func illTyped(m rawjson.Member) bool {
	if m.Name == "title" {
		return m.Value[0] != '"'
	}
	return slices.Contains(HintNames, m.Name) && string(m.Value) != "true" && string(m.Value) != "false"
}
