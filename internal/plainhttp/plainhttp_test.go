package plainhttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux/internal/mcptest"
)

func TestTransport(t *testing.T) {
	if !canPeek {
		t.Skip("net/http does it all here")
	}
	var dials, open, drops atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		switch string(data) {
		case "empty":
			w.WriteHeader(http.StatusAccepted)
			return
		case "hints":
			w.WriteHeader(http.StatusEarlyHints)
		case "close":
			w.Header().Set("Connection", "close")
		case "headers":
			w.Header().Set("Long", strings.Repeat("x", 2*maxHeader))
		case "chunks":
			w.(http.Flusher).Flush()
		case "drop":
			drops.Add(1)
			panic(http.ErrAbortHandler)
		case "endless":
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
		_, _ = w.Write(data)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			dials.Add(1)
			open.Add(1)
		case http.StateClosed:
			open.Add(-1)
		}
	}
	server.Start()
	defer server.Close()
	u, _ := url.Parse(server.URL)
	base := &http.Transport{Proxy: http.ProxyURL(nil), DialContext: new(net.Dialer).DialContext, MaxIdleConnsPerHost: 2, IdleConnTimeout: time.Hour}
	client := &http.Client{Transport: Wrap(base, u)}
	defer client.CloseIdleConnections()
	post := func(ctx context.Context, text string) (string, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader(text))
		resp, err := client.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		data, err := io.ReadAll(resp.Body)
		return string(data), err
	}
	echo := func(wantDials int32, texts ...string) {
		t.Helper()
		for _, text := range texts {
			if got, err := post(t.Context(), text); err != nil || got != strings.TrimPrefix(text, "empty") {
				t.Errorf("%.20s gave %.20q, %v", text, got, err)
			}
		}
		if got := dials.Swap(0); got != wantDials {
			t.Errorf("%d connections for %.20q, want %d", got, texts, wantDials)
		}
	}
	echo(1, "a", "empty", "hints", "chunks", "b")
	echo(1, "close", "c")
	server.CloseClientConnections()
	echo(1, "after the server has closed an idle connection")

	for _, text := range []string{"drop", "headers"} {
		if _, err := post(t.Context(), text); err == nil || drops.Load() != 1 {
			t.Errorf("%s gave %v, after %d tries", text, err, drops.Load())
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := post(ctx, "endless"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a cancelled request gave %v", err)
	}

	client.CloseIdleConnections()
	base.IdleConnTimeout = 10 * time.Millisecond
	for _, text := range []string{"small", fmt.Sprint(make([]int, maxBody))} {
		if got, err := post(t.Context(), text); got != text {
			t.Error(err)
		}
	}
	mcptest.Eventually(t, "idle connections are closed", func() bool { return open.Load() == 0 })
}
