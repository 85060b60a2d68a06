package servers

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestABalancerThatSticksByCookie(t *testing.T) {
	t.Parallel()
	replicas := map[string]http.Handler{}
	for _, name := range []string{"0", "1"} {
		handler, endSessions := mcptest.Options{Era: mcptest.Old}.Handler()
		t.Cleanup(endSessions)
		replicas[name] = handler
	}
	var unstuck atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookie, err := r.Cookie("replica")
		if err != nil {
			cookie = &http.Cookie{Name: "replica", Value: fmt.Sprint(unstuck.Add(1) % 2)}
			http.SetCookie(w, cookie)
		}
		replicas[cookie.Value].ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	tk := kittest.Load(t, kittest.Servers{"s": {URL: web.URL, ProtocolVersion: mcptest.Old}}, toolmux.LoadOptions{})
	for _, name := range []string{"", "ann", "", "ann"} {
		ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: name, Tools: []string{"*"}})
		check.Same(t, kittest.Call(ctx, tk, "s_echo", `{"text":"hi"}`), "hi")
	}
	check.Equal(t, unstuck.Load(), 2) // each instance has a cookie of its own
}

func TestABurstOfReloads(t *testing.T) {
	t.Parallel()
	o := mcptest.Options{Journal: kittest.Journal(t)}
	tk := kittest.Load(t, kittest.Servers{"s": kittest.Stdio(o)}, toolmux.LoadOptions{Background: true})
	check.Eventually(t, func() bool { return len(tk.Tools()) > 0 })
	o.StartDelay = time.Hour
	done, edits := make(chan string, 1), 0
	// Each edit comes once the process of the last is there, and they go on until the call has ended.
	check.Eventually(t, func() bool {
		if running := mcptest.Running(o.Journal); len(running) > 2 {
			t.Fatalf("%d processes run at once", len(running))
		}
		if len(mcptest.Journal(o.Journal, "pid")) > edits {
			edits++
			server := kittest.Stdio(o)
			server.Env, server.CallTimeout = map[string]string{"EDIT": strconv.Itoa(edits)}, time.Second
			check.Same(t, tk.Reload(t.Context(), &toolmux.Config{MCPServers: kittest.Servers{"s": server}}), "<nil>")
			if edits == 1 {
				go func() { done <- kittest.Call(t.Context(), tk, "s_echo", `{}`) }()
			}
		}
		return len(done) > 0
	})
	check.Holds(t, <-done, "did not run", "still connecting after 1s")
}
