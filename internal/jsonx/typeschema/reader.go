package typeschema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Reader validates arguments against the schema of a Go type, and decodes them.
type Reader struct {
	Schema json.RawMessage

	checker  *Checker
	required []string
	shallow  bool               // only the root has required fields, and no tag narrows a value
	defaults *jsonschema.Schema // the schema, if it has any defaults
}

// NewReader returns the reader for a type that is written as a JSON object.
func NewReader(t reflect.Type) (*Reader, error) {
	d := deriver{arguments: true}
	s, err := d.root(t)
	if err != nil {
		return nil, err
	}
	s.Type = cmp.Or(s.Type, "object")
	if s.Type != "object" {
		return nil, fmt.Errorf("the input type %s is not a struct or a map", t)
	}
	r := &Reader{required: s.Required}
	r.Schema, err = json.Marshal(s)
	if err != nil {
		return nil, err
	}
	if d.hasDefaults {
		r.defaults = s
	}
	r.shallow = !d.constrained && bytes.Count(r.Schema, []byte(`"required":[`)) == min(len(s.Required), 1)
	r.checker, err = NewChecker(r.Schema)
	return r, err
}

// Read decodes args into v, a pointer to a zero value of the type, if they fit the schema.
func (r *Reader) Read(args json.RawMessage, v any) error {
	args, err := r.WithDefaults(args)
	if err != nil {
		return err
	}
	if r.readPlain(args, v) {
		return nil
	}
	if err := r.checker.Check(args); err != nil {
		return err
	}
	return decodeCarefully(args, v)
}

// WithDefaults returns args with the defaults of the fields that it lacks.
func (r *Reader) WithDefaults(args json.RawMessage) (json.RawMessage, error) {
	if r.defaults == nil {
		return args, nil
	}
	return withDefaults(r.defaults, r.defaults, args, 0)
}

// A strict decoding proves all that a derived schema asks, but for required fields and nulls.
var strictCodec = jsonv2.JoinOptions(codec,
	jsonv2.RejectUnknownMembers(true), jsonv2.MatchCaseInsensitiveNames(false),
	jsontext.AllowDuplicateNames(false), jsontext.AllowInvalidUTF8(false),
	jsonv1.UnmarshalArrayFromAnyLength(false), jsonv1.FormatBytesWithLegacySemantics(false),
	jsonv2.WithUnmarshalers(jsonv2.UnmarshalFunc(func(data []byte, n *json.Number) error {
		return json.Unmarshal(bytes.ReplaceAll(data, []byte{'"'}, []byte{'?'}), n) // a number, never a string
	})))

// readPlain spares the usual arguments the validator, which costs several times
// the rest of a call. It reports false for whatever it is not sure about.
func (r *Reader) readPlain(args json.RawMessage, v any) bool {
	if !r.shallow || bytes.Contains(args, []byte("null")) || hasLongNumber(args) {
		return false
	}
	o, err := rawjson.ParseObject(args)
	for _, name := range r.required {
		if o.Get(name) == nil {
			return false
		}
	}
	return err == nil && jsonv2.Unmarshal(args, v, strictCodec) == nil
}
