package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/toolmux/toolmux/bench/internal/work"
)

const taskText = "the task has finished"

// scriptedModel calls a tool, and then ends its turn.
func scriptedModel(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	message, reason := fmt.Sprintf(`"content":%q`, taskText), "stop"
	if !bytes.Contains(body, []byte(`"tool_call_id"`)) {
		message, reason = `"tool_calls":[{"id":"1","type":"function","function":{"name":"steady_echo","arguments":"{\"text\":\"hello\"}"}}]`, "tool_calls"
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"choices":[{"index":0,"message":{"role":"assistant",%s},"finish_reason":%q}]}`, message, reason)
}

// A taskClient is one caller, so that its finished MCP tasks soon reach their limit.
type taskClient struct {
	*http.Client
	url, session string
}

func (c *taskClient) post(path, method, params, want string) (string, error) {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	r, err := http.NewRequest(http.MethodPost, c.url+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	r.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Authorization": {"Bearer " + token(0)}, "Mcp-Session-Id": {c.session}, "A2a-Version": {"1.0"},
	}
	resp, err := c.Do(r)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if method == "initialize" {
		c.session = resp.Header.Get("Mcp-Session-Id")
	}
	reply, err := io.ReadAll(resp.Body)
	if err == nil && !bytes.Contains(reply, []byte(want)) {
		err = fmt.Errorf("%s: want %s, got %.300s", method, want, reply)
	}
	return string(reply), err
}

// runTasks finishes an MCP task and an A2A task, up to 50 times a second.
func (c *crowd) runTasks(ctx context.Context) error {
	client := &taskClient{Client: &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}, url: c.gateway.URL}
	defer client.CloseIdleConnections()
	_, err := client.post("/mcp", "initialize", `{"protocolVersion":"`+work.Old+`","capabilities":{},"clientInfo":{"name":"tasks","version":"1"}}`, "serverInfo")
	for ticks := time.Tick(time.Second / 50); err == nil && ctx.Err() == nil; wait(ctx, ticks) {
		err = client.finishTwo()
		c.tasks.Add(2)
	}
	return err
}

func (c *taskClient) finishTwo() error {
	created, err := c.post("/mcp", "tools/call", fmt.Sprintf(`{"name":"steady_echo","arguments":{"text":%q},"task":{}}`, taskText), "taskId")
	if err != nil {
		return err
	}
	if _, err := c.post("/mcp", "tasks/result", `{"taskId":`+gjson.Get(created, "result.task.taskId").Raw+"}", taskText); err != nil {
		return err
	}
	_, err = c.post("/", "SendMessage", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"go"}]}}`, taskText)
	return err
}
