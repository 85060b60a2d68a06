package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

const (
	probeWait  = 2 * time.Second // how long server/discover has before initialize is tried too
	extrasWait = time.Second     // how long the tools wait for the other lists
	maxSignIns = 2               // for one request: a sign-in, and a step up to more scopes

	// AnyCapabilities is for an instance whose clients are not known when it starts. Servers list
	// the tools that have pages only if they are told of apps.
	AnyCapabilities = `{"elicitation":{"form":{},"url":{}},"sampling":{},"extensions":{"` + wire.Apps + `":` + wire.AppSettings + `}}`
)

// errSlowProbe says that a remote server is new after all. The session that was opened meanwhile is of no use.
var errSlowProbe = errors.New("it was slow to answer the version probe")

// connect makes one attempt. Signing in, which may take a person, is outside its timeout.
func (s *Server) connect() (*conn, error) {
	for signIns := 0; ; signIns++ {
		c, err := s.connectInTime()
		challenge, ok := errors.AsType[*signin.Challenge](err)
		if !ok {
			return c, err
		}
		if signIns == maxSignIns {
			return nil, s.cfg.Account.Needed(challenge)
		}
		asking := func() { s.set(func() { s.state, s.err, s.asking = NeedsAuth, s.cfg.Account.Needed(challenge), true }) }
		if err := s.cfg.Account.Meet(s.ctx, challenge, asking); err != nil {
			return nil, err
		}
		s.set(func() { s.state, s.err, s.asking = Connecting, nil, false })
	}
}

func (s *Server) connectInTime() (*conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.cfg.Timeout)
	defer cancel()
	sse := s.cfg.SSE || s.useSSE
	probe := !sse && !s.oldEra && (s.cfg.Version == "" || s.cfg.Version == wire.NewVersion)
	probeTimeout := min(probeWait, s.cfg.Timeout/2)
	if s.cfg.Version != "" {
		probeTimeout = wait.Forever
	}
	var refusal error // of streamable HTTP, which says more than that of the fallback
	for {
		c := newConn(s)
		step, err := "connecting", c.open(ctx, sse)
		if err == nil {
			c.meetClient(ctx)
			err = c.handshake(ctx, probe, probeTimeout)
		}
		handshakeDone := err == nil
		if handshakeDone {
			step, err = "listing its tools", c.start(ctx)
		}
		if err == nil {
			s.oldEra, s.useSSE = !c.isNew(), sse
			return c, nil
		}
		exited := s.cfg.Process != nil && c.lost.Err() != nil
		c.close(Quickly)
		status, _ := errors.AsType[*statusError](err)
		fallback := !handshakeDone && s.cfg.Version != wire.NewVersion
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded) && errors.Is(err, context.DeadlineExceeded):
			err = fmt.Errorf("%w%s", timeoutError{step, s.cfg.Timeout}, c.stderr.lastLines())
		case errors.Is(err, errSlowProbe) && probeTimeout != wait.Forever:
			probeTimeout = wait.Forever
			continue
		case fallback && exited && probe: // some old servers exit on a method that they don't know
			probe = false
			continue
		case fallback && !sse && status != nil && slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed}, status.code):
			sse, probe, refusal = true, false, err
			continue
		case !exited && c.transport != nil:
			err = fmt.Errorf("%s: %w%s", step, err, c.stderr.lastLines())
		}
		if refusal != nil && !handshakeDone {
			err = fmt.Errorf("connecting: %w; then over HTTP+SSE, %w", refusal, err)
		}
		s.oldEra, s.useSSE = false, false
		return nil, err
	}
}

type timeoutError struct {
	step    string
	timeout time.Duration
}

func (e timeoutError) Unwrap() error { return context.DeadlineExceeded }

func (e timeoutError) Error() string {
	text := fmt.Sprintf("timed out after %v while %s", e.timeout, e.step)
	if e.timeout < time.Millisecond {
		text += " (in Go, Timeout is a time.Duration, such as 30 * time.Second)"
	} else if e.timeout < time.Second {
		text += " (in a config file, the unit of timeout is milliseconds)"
	}
	return text
}

func (c *conn) open(ctx context.Context, sse bool) error {
	switch {
	case c.cfg.Process != nil:
		return c.openStdio()
	case c.cfg.InProcess != nil:
		return c.openInProcess()
	case sse:
		return c.openSSE(ctx)
	}
	c.transport = &streamable{remote: remote{c}}
	return nil
}

// meetClient settles what the server is told of its client.
func (c *conn) meetClient(ctx context.Context) {
	if c.cfg.Shared {
		c.offered = []byte("{}")
		if _, namesCalls := c.transport.(*streamable); namesCalls {
			c.offered = []byte(AnyCapabilities)
		}
		return
	}
	capabilities, session := c.cfg.Meet(ctx)
	c.mu.Lock()
	c.offered, c.session, c.hasRoots = capabilities, session, wire.CheckCapability(capabilities, wire.ListRoots, nil) == nil
	c.mu.Unlock()
	if c.hasRoots && session != nil {
		context.AfterFunc(c.ctx, session.WatchRoots(c.rootsChanged))
	}
}

// handshake finds the server's era, and reads its capabilities.
func (c *conn) handshake(ctx context.Context, probe bool, probeTimeout time.Duration) error {
	if !probe {
		return c.initialize(ctx)
	}
	var (
		hello    rawjson.Object
		probeErr error
		probed   = make(chan struct{})
		isNew    atomic.Bool // it has said so, and the probe goes on
	)
	probeCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.tasks.run(func() {
		defer close(probed)
		hello, probeErr = c.discover(probeCtx, &isNew)
	})
	if !wait.AtMost(ctx, probeTimeout, probed) || isNew.Load() && !wait.AtMost(ctx, wait.Forever, probed) {
		return ctx.Err()
	}
	if wait.IsOver(probed) && probeErr != nil && c.server.heldOff() > 0 {
		return probeErr
	}
	// Some old servers answer 401 to any method that they don't know, whatever the token.
	if wait.IsOver(probed) && errors.As(probeErr, new(*signin.Challenge)) && c.cfg.Version == "" {
		if err := c.initialize(ctx); err == nil {
			return nil
		}
	}
	if !wait.IsOver(probed) || probeErr != nil && c.cfg.Version == "" && !errors.As(probeErr, new(notRun)) {
		// A new server that is slow to start will answer the probe yet, and may refuse this.
		err := c.initialize(ctx)
		if err == nil && c.cfg.URL == nil || !wait.AtMost(ctx, Quickly, probed) || !wait.IsOver(probed) || probeErr != nil {
			return err
		}
		if c.cfg.URL != nil {
			return errSlowProbe
		}
	}
	if probeErr == nil {
		c.setServerInfo(wire.NewVersion, hello)
	}
	return probeErr
}

func (c *conn) discover(ctx context.Context, isNew *atomic.Bool) (rawjson.Object, error) {
	ask := func() (rawjson.Object, error) {
		return c.roundTrip(ctx, &exchange{method: "server/discover", version: wire.NewVersion})
	}
	offers := func(list []byte) bool {
		offered, _ := rawjson.ParseArray(list)
		for _, version := range offered {
			if rawjson.Unquote(version) == wire.NewVersion {
				return true
			}
		}
		return false
	}
	hello, err := ask()
	if e := wire.PeerError(err); e != nil && e.Code == mcp.CodeUnsupportedProtocolVersion {
		if data, _ := rawjson.ParseObject(e.Data); offers(data.Get("supported")) {
			isNew.Store(true)
			hello, err = ask()
		}
	}
	if err == nil && !offers(hello.Get("supportedVersions")) {
		err = errors.New("it does not speak protocol version " + wire.NewVersion)
	}
	return hello, err
}

func (c *conn) initialize(ctx context.Context) error {
	offer := func(version string) (rawjson.Object, error) {
		return c.roundTrip(ctx, &exchange{method: "initialize", params: rawjson.Object{
			{Name: "protocolVersion", Value: rawjson.Quote(version)},
			{Name: "capabilities", Value: capabilitiesIn(version, c.offered)},
			{Name: "clientInfo", Value: c.clientInfo},
		}})
	}
	hello, err := offer(cmp.Or(c.cfg.Version, wire.OldVersion))
	if c.cfg.Version == "" && mayNotUnderstand(err) {
		if again, errAgain := offer(plainVersion); errAgain == nil {
			hello, err = again, nil
		}
	}
	if err != nil {
		return err
	}
	version := hello.Text("protocolVersion")
	if err := wire.CheckVersion(version); err != nil {
		return err
	}
	c.setServerInfo(min(version, wire.OldVersion), hello) // some servers echo any version
	return c.transport.post(ctx, wire.Notification("notifications/initialized", nil).Line())
}

func (c *conn) setServerInfo(version string, hello rawjson.Object) {
	capabilities := hello.Object("capabilities")
	// These revisions have completion, and no way to advertise it.
	if version < "2025-03-26" && (capabilities.Get("prompts") != nil || capabilities.Get("resources") != nil) {
		capabilities = capabilities.With("completions", []byte("{}"))
	}
	c.hello.Store(&serverInfo{version, hello.Text("instructions"), capabilities})
}

// start follows the server's changes, and reads its lists.
func (c *conn) start(ctx context.Context) error {
	c.followChanges(ctx)
	tools, err := c.list(ctx, toolList)
	if err != nil {
		return err
	}
	hello := c.hello.Load()
	c.server.publish(nil, func(l *Listing) {
		l.Instructions, l.Capabilities, c.server.spoken = hello.instructions, hello.capabilities, true
		c.setTools(l, tools)
	})
	c.beginRefreshing()
	deadline, _ := ctx.Deadline()
	extras, cancel := context.WithTimeout(ctx, min(extrasWait, time.Until(deadline)/2))
	defer cancel()
	c.resubscribe(extras)
	c.awaitRefresh(extras, promptList, resourceList, templateList)
	return nil
}
