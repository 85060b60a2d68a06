package inbound

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
)

// restarted returns an endpoint of a later run, and a client that has its session from an earlier one.
func restarted(t *testing.T, lane bool) *side {
	s := newSide(t, lane, false)
	s.session, s.http.run = newSide(t, lane, false).session, "later"
	return s
}

// statuses makes the same call three times.
func (s *side) statuses(headers string) (all []int) {
	for id := range 3 {
		all = append(all, s.post(headers, call(id, "echo")).Status)
	}
	return all
}

func TestAClientThatNeverBeginsANewSession(t *testing.T) {
	for _, lane := range []bool{true, false} {
		s := restarted(t, lane)
		check.Same(t, s.statuses("Caller: bob"), "[404 404 404]")
		for range 2 {
			w, elsewhere := httptest.NewRecorder(), s.request(t.Context(), "", call(1, "echo"))
			elsewhere.URL.Path = "/mcp/other"
			s.http.ServeHTTP(w, elsewhere)
			check.Equal(t, w.Code, 404)
		}
		check.Same(t, s.statuses(""), "[404 200 200]")
		check.Holds(t, s.post("", call(1, "echo")).Messages, "capabilities:map[elicitation:map[")
		check.Same(t, s.statuses("Caller: bob"), "[404 404 404]")
		check.Equal(t, s.post("Verb: DELETE", "").Status, 204)
		check.Same(t, s.statuses(""), "[404 404 404]")
	}
}

func TestRequestsSideBySideReviveOneSession(t *testing.T) {
	s := restarted(t, true)
	check.Equal(t, s.post("Verb: GET", "").Status, 404)
	before := len(s.http.server.Clients())
	var calls sync.WaitGroup
	for id := range 10 {
		calls.Go(func() { check.Equal(t, s.post("", call(id, "echo")).Status, 200) })
	}
	calls.Wait()
	check.Equal(t, len(s.http.server.Clients()), before+1)
}

func TestWhichSessionsAreNotRevived(t *testing.T) {
	s := restarted(t, true)
	start := s.session[:strings.LastIndexByte(s.session, '.')+1]
	// The last two hold [1,2] and [1,2,3].
	for _, id := range []string{"x", "...", start, start + "!", start + strings.Repeat("A", 2000), start + "WzEsMl0", start + "WzEsMiwzXQ"} {
		check.Same(t, s.statuses("Mcp-Session-Id: "+id), "[404 404 404]")
	}
	evicted := s.open()
	for range s.http.opts.MaxIdleSessions {
		s.open()
	}
	check.Same(t, s.statuses(fmt.Sprint("Mcp-Session-Id: ", evicted)), "[404 404 404]")
}
