// Package webhook asks an HTTP service whether a call may run.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/httpx"
)

// A Request is the body that the service gets.
type Request struct {
	ID           string          `json:"id"`
	Caller       string          `json:"caller"`
	Groups       []string        `json:"groups,omitempty"`
	Client       string          `json:"client,omitempty"`
	Tool         string          `json:"tool"`
	Server       string          `json:"server,omitempty"`
	OriginalName string          `json:"originalName,omitempty"`
	Arguments    json.RawMessage `json:"arguments"`
	Message      string          `json:"message"`
}

// A Reply is the service's decision.
type Reply struct {
	Action  string `json:"action"`  // "accept" or "decline"
	By      string `json:"by"`      // who decided
	Message string `json:"message"` // the reason, for the caller
}

const maxReplyBytes = 64 << 10

// Ask posts the request and waits for the decision. Whatever is not a clear one is an
// error, which shows neither the URL nor a header.
func Ask(ctx context.Context, url string, headers map[string]string, r *Request) (Reply, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return Reply{}, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return Reply{}, httpx.Error(err)
	}
	post.Header.Set("Content-Type", "application/json")
	for name, value := range headers {
		post.Header.Set(name, value)
	}
	transport := httpx.NewTransport()
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(post) // it follows no redirect
	if err != nil {
		return Reply{}, httpx.Error(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Reply{}, fmt.Errorf("it answered with the status %d", response.StatusCode)
	}
	body, err = httpx.ReadAll(response.Body, maxReplyBytes)
	if err != nil {
		return Reply{}, err
	}
	var reply Reply
	if json.Unmarshal(body, &reply) != nil || reply.Action != ask.Accept && reply.Action != ask.Decline {
		return Reply{}, errors.New(`its answer is not a JSON object whose "action" is "accept" or "decline"`)
	}
	return reply, nil
}
