package signin

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/url"
	"time"

	"github.com/toolmux/toolmux/internal/sys/wait"
)

const (
	linkLife = 10 * time.Minute
	// After a person has agreed to open a link, a call waits this long for them to open it, and then to finish.
	openWait   = 5 * time.Second
	finishWait = 2 * time.Minute
)

// A link lets one caller sign in to one server, once. It is kept in that caller's entry and
// looked for only in the entry of whoever opens it, so it is of no use to anyone else.
type link struct {
	ID      string    `json:"id"`
	Expires time.Time `json:"expires"`

	// These are set when it is opened.
	Flow    *flow  `json:"flow,omitempty"`
	Browser string `json:"browser,omitempty"` // a secret in the cookie of the browser that has opened it
}

var errBadLink = errors.New("this link is another caller's, has expired or has been used")

func (l *link) valid() bool { return l != nil && time.Now().Before(l.Expires) }

func sameSecret(a, b string) bool {
	return a != "" && subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1
}

// Link returns the address at which the caller can sign in. It stays the same until it is used or half its life is over.
func (c *Config) Link(ctx context.Context, origin Origin) (string, error) {
	u, err := url.Parse(cmp.Or(c.RedirectURL, origin.Address))
	if err != nil {
		return "", err
	}
	err = c.edit(ctx, func(g *grant) error {
		if !g.Link.valid() || g.Link.Flow == nil && time.Until(g.Link.Expires) < linkLife/2 {
			g.Link = &link{ID: rand.Text(), Expires: time.Now().Add(linkLife)}
		}
		u.RawQuery = url.Values{"signin": {g.Link.ID}, "server": {c.Server}}.Encode()
		return nil
	})
	if origin.Fixed {
		u.RawQuery += "&form"
	}
	return u.String(), err
}

// AwaitLink waits for a person who has agreed to open the caller's link, and reports whether they have used it.
func (c *Config) AwaitLink(ctx context.Context) bool {
	began := time.Now()
	for {
		g, err := c.load(ctx)
		switch waited := time.Since(began); {
		case err != nil:
			return false
		case !g.Link.valid():
			return g.Link == nil && g.AccessToken != ""
		case waited > finishWait || waited > openWait && g.Link.Flow == nil:
			return false
		}
		if !wait.AtMost(ctx, pollInterval/2, nil) {
			return false
		}
	}
}

// openLink begins the flow of the caller's link, and returns the link and the issuer's page.
// address is where the browser has reached the portal.
func (c *Config) openLink(ctx context.Context, id, address string) (*link, string, error) {
	last, err := c.load(ctx)
	if err != nil {
		return nil, "", err
	}
	if !last.Link.valid() || !sameSecret(last.Link.ID, id) {
		return nil, "", errBadLink
	}
	opened := *last.Link
	redirect, err := url.Parse(cmp.Or(c.RedirectURL, address))
	if err != nil {
		return nil, "", err
	}
	f, page, err := c.begin(ctx, demand{}, last, redirect)
	if err != nil {
		return nil, "", err
	}
	opened.Flow, opened.Browser = f, rand.Text()
	return &opened, page, c.edit(ctx, func(g *grant) error {
		if g.Link == nil || g.Link.ID != opened.ID {
			return errBadLink
		}
		g.Link = &opened
		return nil
	})
}

// useLink spends the caller's link on the issuer's answer, and stores the token. The answer
// must come with the secret of the browser that opened the link, or else be proven to be the caller's.
func (c *Config) useLink(ctx context.Context, answer url.Values, browser string, proven bool) error {
	matches := func(l *link) bool {
		return l.valid() && l.Flow != nil && sameSecret(l.Flow.State, answer.Get("state")) && (proven || sameSecret(l.Browser, browser))
	}
	// A stranger's request must leave nothing in the store, not even a lock.
	last, err := c.load(ctx)
	if err != nil {
		return err
	}
	if !matches(last.Link) {
		return errBadLink
	}
	var failed error
	err = c.edit(ctx, func(g *grant) error {
		if !matches(g.Link) {
			return errBadLink
		}
		var next *grant
		next, failed = c.finish(ctx, g.Link.Flow, answer)
		g.Link = nil
		if failed == nil {
			g.replace(next)
		}
		return nil
	})
	return errors.Join(failed, err)
}
