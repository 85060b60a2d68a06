package typeschema

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/google/jsonschema-go/jsonschema"
)

// A Checker validates arguments against one schema.
type Checker struct{ schema *jsonschema.Resolved }

// NewChecker compiles a draft-07 or 2020-12 schema.
func NewChecker(schema json.RawMessage) (*Checker, error) {
	var s jsonschema.Schema
	if err := json.Unmarshal(schema, &s); err != nil {
		return nil, err
	}
	// jsonschema-go knows each draft by one spelling of its URL.
	if strings.Contains(s.Schema, "/draft-0") {
		s.Schema = "http://json-schema.org/draft-07/schema#"
	} else {
		s.Schema = ""
	}
	resolved, err := s.Resolve(nil)
	return &Checker{resolved}, err
}

// Check returns an error that names the field if args does not fit the schema.
// A repeated name is an error too: the tool might read the value that was not checked.
func (c *Checker) Check(args json.RawMessage) error {
	var value any
	if err := jsonv2.Unmarshal(args, &value); err != nil {
		return explain(err)
	}
	if err := c.schema.Validate(value); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "validating root: "))
	}
	return nil
}

// The rules of encoding/json, except that the encoding of a nil slice or map fits
// its schema and that errors name the field.
var codec = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(),
	jsonv2.FormatNilSliceAsNull(false), jsonv2.FormatNilMapAsNull(false),
	jsonv1.ReportErrorsWithLegacySemantics(false), jsonv1.CallMethodsWithLegacySemantics(false),
	jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false))

// Decode reads data into v, as [For] describes it.
func Decode(data json.RawMessage, v any) error {
	if err := jsonv2.Unmarshal(data, v, codec); err != nil {
		return explain(err)
	}
	return nil
}

// Encode writes v as [For] describes it.
func Encode(v any) (json.RawMessage, error) { return jsonv2.Marshal(v, codec) }

// explain rewords an error whose text the JSON library varies on purpose.
func explain(err error) error {
	if e, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		if e.Err == nil {
			return fmt.Errorf("%s: does not fit %v", e.JSONPointer, e.GoType)
		}
		return fmt.Errorf("%s: does not fit %v: %w", e.JSONPointer, e.GoType, e.Err)
	}
	return errors.New(strings.TrimPrefix(err.Error(), "jsontext: "))
}
