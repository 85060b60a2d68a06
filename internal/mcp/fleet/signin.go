package fleet

import (
	"context"
	"errors"
	"fmt"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// signInTool stands in for the tools of a server that lists none until its caller has signed in.
const signInTool = "sign_in"

func (s *Server) perCaller() bool { return s.signIn != nil && s.signIn.PerCaller }

// prepareSignIn makes the account that all instances share, unless each caller has their own.
func (s *Server) prepareSignIn() {
	signIn, client := *s.cfg.SignIn, s.clientFor(&s.cfg.Settings)
	client.Timeout = s.cfg.Link.Timeout
	signIn.Server, signIn.URL, signIn.Client, signIn.HostsClient = s.Name, s.cfg.Link.URL, client, s.cfg.HTTPClient != nil
	s.signIn = &signIn
	if !signIn.PerCaller && !signIn.Exchange {
		s.Account = signin.New(signIn)
	}
	if signIn.PerCaller {
		tool, _ := rawjson.ParseObject(fmt.Appendf(nil, `{"name":%q,"description":%s,"inputSchema":{"type":"object"}}`,
			signInTool, rawjson.Quote(fmt.Sprintf("Sign in to %s. Its tools are listed once the user has.", s.Name))))
		s.live.Store(s.pool.NewListing(upstream.Listing{Selection: upstream.Selection{Tools: []rawjson.Object{tool}}}))
		s.pristine.Store(s.live.Load())
	}
}

// SignInFor returns how a caller signs in to the server, or nil unless each has their own sign-in.
func (s *Server) SignInFor(caller string) *signin.Config {
	if !s.perCaller() {
		return nil
	}
	return s.ownSignIn(caller)
}

func (s *Server) ownSignIn(caller string) *signin.Config {
	own := *s.signIn
	own.Caller = caller
	if caller != "" { // the host's WaitFor is not that person
		own.Open = nil
	}
	return &own
}

// accountFor returns the account of a new instance, or nil. The server's token goes only to the address that it is for.
func (s *Server) accountFor(in *instance, settings *Settings) *signin.Account {
	switch link := &settings.Link; {
	case s.signIn == nil || *link.URL != *s.cfg.Link.URL || link.Header.Get("Authorization") != "":
		return nil
	case s.Account != nil:
		return s.Account
	}
	in.account = signin.New(*s.ownSignIn(in.key.caller))
	in.account.SetSubject(settings.subject)
	return in.account
}

// acquire returns the instance for a request, and starts it if need be. Release it afterwards.
// An instance of a caller's own lasts for one sign-in, so that no session outlives its account.
func (s *Server) acquire(ctx context.Context, peer ask.MCPClient) (*instance, error) {
	in, err := s.acquireAny(ctx, peer)
	switch {
	case err != nil || in.account == nil:
		return in, err
	case !in.owner.perCaller():
		in.account.SetSubject(s.cfg.Origin(ctx).Token)
		return in, nil
	}
	if state, _ := in.Status(); state == upstream.NeedsAuth {
		in.account.Recheck()
	}
	if !in.account.Outdated(ctx) {
		return in, nil
	}
	in.owner.mu.Lock()
	in.owner.remove(in, (*upstream.Server).Retire)
	in.owner.mu.Unlock()
	in.release()
	return s.acquireAny(ctx, peer)
}

// SignInChanged tells a caller's instances and clients that they have signed in or out.
func (s *Server) SignInChanged(caller string) {
	s.mu.Lock()
	for k, in := range s.instances {
		if k.caller == caller && in.account != nil {
			in.account.Recheck()
		}
	}
	s.mu.Unlock()
	s.cfg.OnOwnListing(ListChange{Caller: caller, Tools: true, Prompts: true, Resources: true})
}

// forwardSignedIn is Forward for a server at which each caller signs in.
func (s *Server) forwardSignedIn(ctx context.Context, client *ask.Client, r Request) (rawjson.Object, error) {
	attempt := func() (rawjson.Object, error) {
		if r.Method != "tools/call" || r.Target != signInTool {
			return s.forward(ctx, client, r)
		}
		if err := s.Connect(ctx, client.MCP); err != nil {
			return nil, err
		}
		if listing := s.OwnListing(ctx, client.MCP); listing != nil && byName(listing.Tools)[signInTool] != nil { // the server has one of that name
			return s.forward(ctx, client, r)
		}
		return rawjson.ParseObject([]byte(`{"content":[{"type":"text","text":"You are signed in. The server's tools are listed now."}]}`))
	}
	begun := s.resumes(client)
	result, err := attempt()
	switch {
	case err == nil:
		return result, nil
	case begun:
		return nil, s.interrupted(ctx, err)
	}
	if err := s.SignIn(ctx, client, err); err != nil {
		return nil, err
	}
	return attempt()
}

// interrupted returns the error of a request that the server had begun. If that has failed for want
// of a sign-in, the caller gets the link but is not asked, since the request would then start again.
func (s *Server) interrupted(ctx context.Context, cause error) error {
	if !errors.Is(cause, signin.ErrNeeded) {
		return cause
	}
	advice := s.SignIn(ctx, &ask.Client{}, signin.ErrNeeded).Error()
	return fmt.Errorf("server %q: the sign-in ended while the call waited for an answer, so its outcome is unknown, and it was not sent again: %s", s.Name, advice)
}

// SignIn gives the caller of ctx a link, if a request has failed with cause for want of their
// own sign-in. It returns nil once they have used it. A client that can't be asked to open
// the link, or has not finished with it, gets it in the error.
func (s *Server) SignIn(ctx context.Context, client *ask.Client, cause error) error {
	if !s.perCaller() || !errors.Is(cause, signin.ErrNeeded) {
		return cause
	}
	if s.resumes(client) {
		return s.interrupted(ctx, cause)
	}
	account, origin := s.ownSignIn(s.cfg.Caller(ctx)), s.cfg.Origin(ctx)
	switch {
	case origin.Address == "" && account.Caller == "":
		return cause
	case origin.Address == "" && account.RedirectURL == "":
		return fmt.Errorf("%w; to give the caller a link, serve the toolkit over HTTP and put its URL in oauth.redirectUri", cause)
	}
	link, err := account.Link(ctx, origin)
	if err != nil {
		return fmt.Errorf("server %q: %w", s.Name, err)
	}
	request := ask.Request{Kind: ask.Authorization, Message: fmt.Sprintf("Sign in to %s.", s.Name), URL: link}
	if peer := client.MCP; client.Kind() != ask.Nobody && (peer == nil || wire.CheckCapability(peer.Capabilities(), wire.Elicit, request.Params()) == nil) {
		answer, err := client.Ask(ctx, request)
		if errors.Is(err, ask.ErrPending) {
			return err
		}
		if answer.Action == ask.Accept && account.AwaitLink(ctx) {
			s.SignInChanged(account.Caller)
			if params, _ := rawjson.ParseObject(request.Params()); peer != nil && client.Kind() == ask.Waits {
				peer.Completed(rawjson.Object{{Name: "elicitationId", Value: params.Get("elicitationId")}})
			}
			return s.Connect(ctx, peer)
		}
	}
	return &linkError{fmt.Sprintf("To use %s, open this link and sign in, then call again:\n%s", s.Name, link), cause}
}

// A linkError tells a caller where to sign in.
type linkError struct {
	text  string
	cause error
}

func (e *linkError) Unwrap() error { return e.cause }

func (e *linkError) Error() string {
	if errors.Is(e.cause, signin.ErrRefused) {
		return "Your token was refused. " + e.text
	}
	return e.text
}
