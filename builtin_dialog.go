package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

const questionDescription = `Ask the user questions and wait for the answers. Use it for a choice or a fact that only they have.`

type questionArgs struct {
	Questions []questionItem `json:"questions"`
}

type questionItem struct {
	Question string   `json:"question" jsonschema:"The whole question."`
	Header   string   `json:"header,omitempty" jsonschema:"A label of a few words."`
	Options  []string `json:"options,omitempty" jsonschema:"The answers to choose from. Without them, the answer is free text."`
	Multiple bool     `json:"multiple,omitempty" jsonschema:"Whether several options may be chosen."`
}

// askQuestions puts all the questions in one form, whose fields are "answer" for one
// question, and "answer1", "answer2" and so on for several.
func askQuestions(ctx context.Context, args questionArgs) (string, error) {
	if len(args.Questions) == 0 {
		return "", errors.New("questions is empty")
	}
	form := jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	var message []string
	for i, q := range args.Questions {
		key := "answer"
		if len(args.Questions) > 1 {
			key = fmt.Sprint(key, i+1)
		}
		form.Properties[key], form.Required = q.field(), append(form.Required, key)
		if len(q.Options) > 0 { // for someone who sees the message and no form
			q.Question += " (" + strings.Join(q.Options, ", ") + ")"
		}
		message = append(message, q.Question)
	}
	form.PropertyOrder = form.Required
	schema, err := json.Marshal(form)
	if err != nil {
		return "", err
	}
	answer, err := Ask(ctx, Request{Kind: RequestQuestion, Message: strings.Join(message, "\n"), Schema: schema})
	if err != nil {
		return "", err
	}
	if answer.Action != Accept {
		return "", fmt.Errorf("the user did not answer, and chose to %s", answer.Action)
	}
	var answers map[string]json.RawMessage
	if err := json.Unmarshal(answer.Content, &answers); err != nil {
		return "", err
	}
	var out strings.Builder
	out.WriteString("The user answered.")
	for i, q := range args.Questions {
		fmt.Fprintf(&out, "\n%s %s", q.Question, answers[form.Required[i]])
	}
	return out.String(), nil
}

func (q questionItem) field() *jsonschema.Schema {
	field := &jsonschema.Schema{Type: "string"}
	for _, option := range q.Options {
		field.Enum = append(field.Enum, option)
	}
	if q.Multiple && field.Enum != nil {
		field = &jsonschema.Schema{Type: "array", Items: field}
	}
	if field.Title = cmp.Or(q.Header, q.Question); q.Header != "" {
		field.Description = q.Question
	}
	return field
}

const todoDescription = `Write down the plan for a task of several steps. Send the whole list each time that a step starts or ends.`

type todoArgs struct {
	Todos []todoItem `json:"todos"`
}

type todoItem struct {
	Content  string `json:"content" jsonschema:"The step."`
	Status   string `json:"status,omitempty" jsonschema:"pending (the default), in_progress, completed or cancelled."`
	Priority string `json:"priority,omitempty" jsonschema:"Such as high, medium or low."`
	ID       string `json:"id,omitempty"`
}

// writeTodos keeps nothing. The list lives in the conversation that wrote it, where
// no other caller can see it.
func writeTodos(_ context.Context, args todoArgs) (string, error) {
	marks := map[string]string{"": " ", "pending": " ", "in_progress": ">", "completed": "x", "cancelled": "-"}
	var list strings.Builder
	open := 0
	for i, todo := range args.Todos {
		mark, ok := marks[todo.Status]
		if !ok {
			return "", fmt.Errorf("todos[%d]: status is pending, in_progress, completed or cancelled, not %q", i, todo.Status)
		}
		if mark == " " || mark == ">" {
			open++
		}
		if fmt.Fprintf(&list, "\n[%s] %s", mark, todo.Content); todo.Priority != "" {
			fmt.Fprintf(&list, " (%s)", todo.Priority)
		}
	}
	return fmt.Sprintf("%d of %d left.%s", open, len(args.Todos), &list), nil
}
