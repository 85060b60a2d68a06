package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
)

const personWait = 10 * time.Minute

// signInAsPerson runs the authorization code flow, with the browser coming back to loopback.
func (a *Account) signInAsPerson(ctx context.Context, wanted demand) error {
	ctx, cancel := context.WithTimeoutCause(ctx, personWait, fmt.Errorf("nobody signed in within %v", personWait))
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	listener, redirect, err := listen(a.cfg.RedirectURL)
	if err != nil {
		return err
	}
	defer listener.Close()
	f, page, err := a.cfg.begin(ctx, wanted, a.grant.Load(), redirect)
	if err != nil {
		return err
	}
	answer, err := a.awaitBrowser(ctx, listener, page, f.State)
	if err != nil {
		return err
	}
	g, err := a.cfg.finish(ctx, f, answer)
	if err == nil {
		err = a.cfg.edit(ctx, func(stored *grant) error {
			stored.replace(g)
			return nil
		})
	}
	if err == nil {
		a.grant.Store(g)
		a.fresh, a.unsaved = false, nil
	}
	return err
}

// listen listens at the redirect URL. With no port in it, any free one is taken.
func listen(redirectURL string) (net.Listener, *url.URL, error) {
	u, err := httpx.ParseURL(cmp.Or(redirectURL, "http://127.0.0.1/callback"))
	if err != nil {
		return nil, nil, fmt.Errorf("redirectUri: %w", err)
	}
	if u.Scheme != "http" || !httpx.IsLoopback(u) {
		return nil, nil, errors.New("redirectUri must be an http:// URL on localhost or a loopback address")
	}
	ip := strings.Replace(strings.ToLower(u.Hostname()), "localhost", "127.0.0.1", 1)
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, cmp.Or(u.Port(), "0")))
	if err != nil {
		return nil, nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return listener, u, nil
}

// awaitBrowser sends a person to the page, and returns the query that their browser comes back with.
func (a *Account) awaitBrowser(ctx context.Context, listener net.Listener, page, state string) (url.Values, error) {
	away, back := context.WithCancel(ctx)
	defer back()
	answers := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := r.URL.Query()
		if answer.Get("state") != state {
			http.Error(w, "This is not the sign-in that toolmux is waiting for.", http.StatusBadRequest)
			return
		}
		select {
		case answers <- answer:
		default:
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintln(w, "toolmux has the answer to its sign-in. You can close this page.")
		back()
	})}
	go server.Serve(listener) //nolint:errcheck // it ends with the listener
	defer func() {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond) // for the page to be sent
		defer cancel()
		_ = server.Shutdown(ctx)
		server.Close()
	}()
	a.opened.Store(true)
	if err := a.cfg.Open(away, page); err != nil && away.Err() == nil {
		return nil, err
	}
	<-away.Done()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return <-answers, nil
}
