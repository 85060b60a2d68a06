package upstream

import (
	"context"
	"errors"
	"strings"

	"github.com/toolmux/toolmux/internal/mcp/wire"
)

var errExpired = errors.New("its session has expired")

// blamesSession reports whether an error's text may say that the server has forgotten our handshake.
func blamesSession(text string) bool {
	text = strings.ToLower(text)
	return strings.Contains(text, "session") || strings.Contains(text, "initializ")
}

// suspectsSession reports whether err is such an error from an old server.
func (c *conn) suspectsSession(err error) bool {
	e := wire.PeerError(err)
	return e != nil && !c.isNew() && blamesSession(e.Message)
}

// checkSession follows up a server's error that may be about the session, and returns the error
// for the request. A tool may have sessions of its own to speak of, so only a list can tell.
func (c *conn) checkSession(ctx context.Context, ex *exchange, err error) error {
	if !c.suspectsSession(err) {
		if ex.turnedAway {
			c.refresh(toolList)
		}
		return err
	}
	kind, wait := toolList, windDown
	for kind < templateList && !c.hasList(kind) {
		kind++
	}
	if ex.turnedAway {
		wait = c.cfg.Timeout
	}
	c.refresh(kind)
	c.awaitRefreshFor(ctx, wait, kind)
	if ex.turnedAway && errors.Is(context.Cause(c.lost), errExpired) {
		return notRun{errExpired}
	}
	return err
}
