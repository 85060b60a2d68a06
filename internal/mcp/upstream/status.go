package upstream

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A statusError is an HTTP response that is no success.
type statusError struct {
	code       int
	text       string
	refused    bool          // it is a 401 to a request with a configured token
	retryAfter time.Duration // 0 unless the server is busy, and says for how long

	// These are set if the body is a JSON-RPC response.
	id     int64
	rpc    *jsonrpc.Error
	result rawjson.Object
}

// newStatusError describes a response, given the start of its body and the token of its request.
func (c *conn) newStatusError(resp *http.Response, body []byte, token string) *statusError {
	e := &statusError{code: resp.StatusCode, refused: resp.StatusCode == http.StatusUnauthorized && c.cfg.Header.Get("Authorization") != ""}
	if e.code == http.StatusTooManyRequests || e.code == http.StatusServiceUnavailable {
		e.retryAfter, _ = httpx.RetryAfter(resp.Header)
	}
	if isEventStream(resp) {
		buffer, release := wire.Buffered(bytes.NewReader(body))
		defer release()
		if event, err := sse.NewReader(buffer, maxErrorBody).Next(); err == nil {
			body = event.Data
		}
	}
	m, err := rawjson.ParseObject(body)
	if err != nil {
		m, e.id = nil, idAtEdge(body) // it may have been cut short
	} else {
		e.id = idOf(m.Get("id"))
	}
	if m.Object("error") != nil {
		e.rpc = wire.DecodeError(m.Object("error"))
		body = []byte(e.rpc.Message)
	} else {
		e.result = m.Object("result")
	}
	var secrets httpx.Secrets
	secrets.Add("oauth", "accessToken", token)
	// An error page often repeats the path, which may hold a key.
	if !strings.Contains(resp.Header.Get("Content-Type"), "html") {
		e.text = c.excerpt([]byte(secrets.Redactor().Replace(string(body))))
	}
	return e
}

// Is makes the refusal of a configured token match that of a sign-in's.
func (e *statusError) Is(target error) bool { return e.refused && target == signin.ErrRefused }

func (e *statusError) Error() string {
	text := strings.TrimSuffix(fmt.Sprintf("HTTP %d %s: %s", e.code, http.StatusText(e.code), e.text), ": ")
	if e.retryAfter > 0 {
		text += fmt.Sprintf(" (try again in %v)", e.retryAfter.Round(time.Second))
	}
	return text
}

func (e *statusError) mismatch() bool {
	return e.code == http.StatusBadRequest && e.rpc != nil && e.rpc.Code == mcp.CodeHeaderMismatch
}

// temporary reports whether the same request may well succeed later.
func (e *statusError) temporary() bool {
	return e.code == http.StatusRequestTimeout || e.code == http.StatusTooManyRequests ||
		e.code >= http.StatusInternalServerError && e.code != http.StatusNotImplemented
}

// sessionGone reports whether a request with a session id seems to be refused for that id. The
// specification says 404, and servers made from the TypeScript SDK's examples say 400.
func (e *statusError) sessionGone() bool {
	const serverError = -32000
	if e.code == http.StatusNotFound {
		return e.rpc == nil || blamesSession(e.text) || e.rpc.Code != jsonrpc.CodeMethodNotFound && e.rpc.Code != jsonrpc.CodeInvalidParams
	}
	return e.code == http.StatusBadRequest && (e.rpc == nil || e.id == 0 || e.rpc.Code == serverError) && blamesSession(e.text)
}

// provesIt reports whether such a refusal of ex leaves no doubt. A reply with the request's id is that
// request's answer, and some servers give 404 to each optional method that they lack.
func (e *statusError) provesIt(ex *exchange) bool {
	return ex.method == "tools/list" || e.id != ex.id && (ex.call != nil || ex.method == "resources/subscribe")
}
