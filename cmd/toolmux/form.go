package main

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/ask/textform"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
)

// answer fills in a request's form, or asks for a yes if it has none.
func (p *prompter) answer(ctx context.Context, r toolmux.Request) (toolmux.Answer, error) {
	fields := textform.Fields(r.Schema)
	prompt := "  Go ahead? [y/N] "
	if r.URL != "" {
		prompt = "  " + oneLine(r.URL) + "\n  Done there? [y/N] "
	}
	if len(fields) == 0 || r.Kind == toolmux.RequestApproval {
		text, err := p.line(ctx, prompt)
		if yes, _ := textform.YesOrNo(text); !yes || err != nil {
			return toolmux.Answer{Action: toolmux.Decline}, err
		}
	}
	if r.URL != "" {
		return toolmux.Answer{Action: toolmux.Accept}, nil
	}
	values := map[string]json.RawMessage{}
	for _, f := range fields {
		value, err := p.fill(ctx, &f)
		if err != nil {
			return toolmux.Answer{}, err
		}
		if value != nil {
			values[f.Name] = value
		}
	}
	content, err := json.Marshal(values)
	return toolmux.Answer{Action: toolmux.Accept, Content: content}, err
}

// fill asks for a field until the answer fits. It returns nil for one that is left out.
func (p *prompter) fill(ctx context.Context, f *textform.Field) (json.RawMessage, error) {
	if description := f.Schema.Text("description"); description != "" {
		p.out.printf("  %s\n", p.out.paint(dim, oneLine(description)))
	}
	for i, choice := range f.Choices() {
		p.out.printf("    %d. %s\n", i+1, oneLine(choice.Label))
	}
	prompt := "  " + p.out.paint(bold, oneLine(cmp.Or(f.Schema.Text("title"), f.Name)))
	prompt += map[string]string{"boolean": " (y/n)", "array": " (separate with commas)"}[f.Schema.Text("type")]
	fallback := f.Schema.Get("default")
	if fallback != nil {
		prompt += " [" + oneLine(string(fallback)) + "]"
	} else if !f.Required {
		prompt += " (optional)"
	}
	checker, unusable := typeschema.NewChecker(f.Schema.JSON())
	for {
		text, err := p.line(ctx, prompt+": ")
		switch {
		case err != nil:
			return nil, err
		case text == "" && (fallback != nil || !f.Required):
			return fallback, nil
		case text == "":
			continue
		}
		value := f.Value(text, true)
		if unusable == nil { // a schema that can't be checked is left to whoever asked
			err = checker.Check(value)
		}
		if err == nil {
			return value, nil
		}
		p.out.printf("  %s\n", p.out.paint(red, oneLine(err.Error())))
	}
}
