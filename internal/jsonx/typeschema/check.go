package typeschema

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
)

// A Checker validates arguments against one schema.
type Checker struct{ schema *jsonschema.Resolved }

// NewChecker compiles a schema. Keywords that jsonschema-go refuses or gets wrong,
// such as a pattern with lookahead, go unchecked.
func NewChecker(schema json.RawMessage) (*Checker, error) {
	var s jsonschema.Schema
	if _, err := rawjson.ParseObject(schema); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(toolschema.ForValidator(schema), &s); err != nil {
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
		return c.reword(err, value)
	}
	return nil
}

// reword returns the fault of a value that the validator has refused with err.
func (c *Checker) reword(err error, value any) error {
	finder := faultFinder{root: c.schema.Schema(), patterns: map[string]*regexp.Regexp{}}
	if f := finder.find(finder.root, value, nil); f != nil && finder.steps <= maxSteps {
		return f
	}
	for errors.Unwrap(err) != nil { // each layer names one more schema on the way to the cause
		err = errors.Unwrap(err)
	}
	return errors.New(shorten(strings.ReplaceAll(err.Error(), "<invalid reflect.Value>", "null")))
}
