package inbound

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestStandingStreamsAreNeverSilentForLong(t *testing.T) {
	for _, c := range []struct{ headers, body string }{
		{"Verb: GET", ""},
		{
			"Mcp-Session-Id:\nMcp-Protocol-Version: 2026-07-28\nMcp-Method: subscriptions/listen",
			`{"jsonrpc":"2.0","id":1,"method":"subscriptions/listen","params":{"notifications":{"toolsListChanged":true},` +
				`"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, w := newSide(t, true, false), httptest.NewRecorder()
			ctx, cancel := context.WithTimeout(t.Context(), 4*keepAlive+time.Second)
			defer cancel()
			s.http.ServeHTTP(w, s.request(ctx, c.headers, c.body))
			if comments := strings.Count("\n"+w.Body.String(), "\n:"); comments < 4 {
				t.Errorf("%s: %d comments in %q", c.headers, comments, w.Body)
			}
			check.Equal(t, w.Header().Get("Content-Type"), "text/event-stream")
		})
	}
}
