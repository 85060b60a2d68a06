package main

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

// modelConfig has a scripted model. It takes a prompt as "TOOL ARGUMENTS", and repeats the result.
func modelConfig(t *testing.T) (string, *modeltest.Server) {
	model := modeltest.Start(t, "openai", func(r *modeltest.Request) modeltest.Turn {
		switch tool, args, _ := strings.Cut(strings.TrimSpace(r.Last().Text), " "); {
		case r.Last().Role == "tool":
			return modeltest.Turn{Text: "It said " + r.Last().Text}
		case tool == "fail":
			return modeltest.Turn{Status: http.StatusBadRequest, Text: "no such model"}
		default:
			return modeltest.Turn{Calls: []modeltest.Call{{Name: tool, Args: args}}}
		}
	})
	return configFile(t, object{
		"s":   server(mcptest.Options{Only: []string{"echo", "elicit"}}),
		"llm": object{"baseUrl": model.URL, "model": "m"},
	}), model
}

func TestRun(t *testing.T) {
	t.Parallel()
	config, model := modelConfig(t)
	p := command(t, "run", "-c", config, "--system", "Be brief.", "s_echo", `{"text":"hi\u001b"}`).exits(0)
	if got := p.stdout.String(); got != `It said hi\u001b`+"\n" || model.Requests()[0].System != "Be brief." {
		t.Errorf("got %q", got)
	}
	wantText(t, p.stderr.String(), `→ s_echo {"text":"hi\u001b"}`, `← s_echo hi\u001b`)

	p = command(t, "run", "-c", config, "--json")
	p.Stdin = strings.NewReader(`s_echo {"text":"piped"}`)
	var result struct{ Text, Stop string }
	if err := json.Unmarshal([]byte(p.exits(0).stdout.String()), &result); err != nil || result.Text != "It said piped" || result.Stop != "done" {
		t.Errorf("got %+v, %v", result, err)
	}
	command(t, "run", "-c", config, "--max-turns", "1", "s_echo {}").exits(1).says("stopped after 1 turn;")
	command(t, "run", "-c", config, `s_elicit {"text":"Sure?"}`).exits(1).says(`not a terminal: Sure\?`)
	command(t, "run", "-c", config, "--token-budget", "1", "s_echo {}").exits(1).says("stopped after 120 tokens;")
	command(t, "run", "-c", config, "--context-tokens", "10", "s_echo {}").exits(1).says("does not fit")
	command(t, "run", "-c", config, "--tools", "s/elicit", "s_echo {}").exits(0).says("unknown tool")
	command(t, "run", "-c", config, "fail").exits(1).says("no such model")
	command(t, "run", "-c", config).exits(2).says("the prompt is empty")
}
