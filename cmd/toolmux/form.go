package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolmux/toolmux"
)

// A field is one property of a request's schema.
type field struct {
	name     string
	schema   jsonschema.Schema
	required bool
}

// fieldsOf returns a form's fields in the order in which they were written.
func fieldsOf(schema json.RawMessage) (fields []*field, err error) {
	var form struct {
		Properties json.RawMessage
		Required   []string
	}
	if schema == nil {
		return nil, nil
	}
	if err := json.Unmarshal(schema, &form); err != nil {
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(form.Properties))
	for start, _ := dec.Token(); start == json.Delim('{') && dec.More(); {
		key, _ := dec.Token()
		f := &field{name: fmt.Sprint(key)}
		f.required = slices.Contains(form.Required, f.name)
		if err := dec.Decode(&f.schema); err != nil {
			return nil, err
		}
		fields = append(fields, f)
	}
	return fields, nil
}

// answer fills in a request's form, or asks for a yes if it has none.
func (p *prompter) answer(ctx context.Context, r toolmux.Request) (toolmux.Answer, error) {
	fields, err := fieldsOf(r.Schema)
	if err != nil {
		return toolmux.Answer{}, fmt.Errorf("the question's form cannot be read: %w", err)
	}
	prompt := "  Go ahead? [y/N] "
	if r.URL != "" {
		prompt = "  " + oneLine(r.URL) + "\n  Done there? [y/N] "
	}
	if len(fields) == 0 || r.Kind == toolmux.RequestApproval {
		text, err := p.line(ctx, prompt)
		if yes, _ := parseBool(text); !yes || err != nil {
			return toolmux.Answer{Action: toolmux.Decline}, err
		}
	}
	if r.URL != "" {
		return toolmux.Answer{Action: toolmux.Accept}, nil
	}
	values := map[string]any{}
	for _, f := range fields {
		value, err := p.fill(ctx, f)
		if err != nil {
			return toolmux.Answer{}, err
		}
		if value != nil {
			values[f.name] = value
		}
	}
	content, err := json.Marshal(values)
	return toolmux.Answer{Action: toolmux.Accept, Content: content}, err
}

// fill asks for a field until the answer fits. It returns nil for one that is left out.
func (p *prompter) fill(ctx context.Context, f *field) (any, error) {
	if f.schema.Description != "" {
		p.out.printf("  %s\n", p.out.paint(dim, oneLine(f.schema.Description)))
	}
	_, labels := f.choices()
	for i, label := range labels {
		p.out.printf("    %d. %s\n", i+1, oneLine(label))
	}
	prompt := "  " + p.out.paint(bold, oneLine(cmp.Or(f.schema.Title, f.name))) + map[string]string{"boolean": " (y/n)", "array": " (separate with commas)"}[f.schema.Type]
	if f.schema.Default != nil {
		prompt += " [" + oneLine(string(f.schema.Default)) + "]"
	} else if !f.required {
		prompt += " (optional)"
	}
	for {
		text, err := p.line(ctx, prompt+": ")
		switch {
		case err != nil:
			return nil, err
		case text == "" && f.schema.Default != nil:
			return f.schema.Default, nil
		case text == "" && !f.required:
			return nil, nil
		case text == "":
			continue
		}
		value, err := f.parse(text)
		if err == nil {
			return value, nil
		}
		p.out.printf("  %s\n", p.out.paint(red, oneLine(err.Error())))
	}
}

// choices returns what a field, or each of its items, is picked from.
func (f *field) choices() (values []any, labels []string) {
	s := cmp.Or(f.schema.Items, &f.schema)
	for _, value := range s.Enum {
		values, labels = append(values, value), append(labels, fmt.Sprint(value))
	}
	for _, option := range slices.Concat(s.OneOf, s.AnyOf) {
		if option != nil && option.Const != nil {
			values, labels = append(values, *option.Const), append(labels, cmp.Or(option.Title, fmt.Sprint(*option.Const)))
		}
	}
	return values, labels
}

// pick reads a choice, given as it is or by its number.
func (f *field) pick(text string) (any, bool) {
	values, labels := f.choices()
	for i, value := range values {
		if text == fmt.Sprint(value) || strings.EqualFold(text, labels[i]) {
			return value, true
		}
	}
	if n, err := strconv.Atoi(text); err == nil && 1 <= n && n <= len(values) {
		return values[n-1], true
	}
	return text, false
}

func (f *field) parse(text string) (value any, err error) {
	value, picked := f.pick(text)
	switch {
	case f.schema.Type == "array":
		items := []any{value}
		if !picked {
			items = nil
			for part := range strings.SplitSeq(text, ",") {
				item, _ := f.pick(strings.TrimSpace(part))
				items = append(items, item)
			}
		}
		value = items
	case picked:
	case f.schema.Type == "boolean":
		value, err = parseBool(text)
	case f.schema.Type == "integer" || f.schema.Type == "number":
		if value, err = strconv.ParseInt(text, 10, 64); err != nil {
			if json.Unmarshal([]byte(text), new(float64)) != nil {
				return nil, errors.New("give a number")
			}
			value, err = strconv.ParseFloat(text, 64)
		}
	}
	// A schema that this library can't check is left to whoever asked.
	if resolved, unusable := f.schema.Resolve(nil); err == nil && unusable == nil {
		if err = resolved.Validate(value); err != nil {
			err = cmp.Or(errors.Unwrap(err), err)
		}
	}
	return value, err
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "y", "yes", "true":
		return true, nil
	case "n", "no", "false":
		return false, nil
	}
	return false, errors.New("answer y or n")
}
