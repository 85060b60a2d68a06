package signin

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/oauth2"

	"github.com/toolmux/toolmux/internal/httpx"
)

// A Portal is the part of a gateway that a browser visits to sign a caller in. It tells its
// requests by their query, so it works at whatever path the gateway is mounted:
//
//	GET    ?signin=ID&server=NAME   opens a link; POST does so with the caller's token in a form
//	GET    the same, with &form     asks for that token even though the gateway has an issuer
//	GET    ?state=...&code=...      brings an issuer's answer
//	DELETE ?signin&server=NAME      signs the caller out
//
// A link can be passed on, so nothing begins until the browser has shown that it is the
// link's caller. Otherwise one caller could have another's account stored as their own.
type Portal struct {
	// Accounts returns a caller's settings for each server at which callers sign in, by its name.
	Accounts func(caller string) map[string]*Config
	// Identify returns the name of a request's caller, as the gateway knows it.
	Identify func(*http.Request) (string, error)
	// Issuer is the gateway's own, or nil if browsers can't sign in there.
	Issuer *Issuer
	// Changed is told when a caller has signed in or out.
	Changed func(caller, server string)
	Log     *slog.Logger
}

// An Issuer is where a browser signs in to show which of the gateway's callers it is.
type Issuer struct {
	Page     func(ctx context.Context, redirect, state, verifier string) (string, error)
	Identify func(ctx context.Context, redirect, code, verifier string) (caller string, err error)
}

// A visit is what a browser keeps in a cookie while it is away at an issuer. Nothing in
// it is trusted: it only says which entry of the store to compare its secret with.
type visit struct {
	Server string `json:"server"`

	// At the gateway's own issuer.
	Link     string `json:"link,omitempty"`
	Verifier string `json:"verifier,omitempty"`

	// At the server's issuer.
	Caller  string `json:"caller,omitempty"`
	Browser string `json:"browser,omitempty"`
}

// ForPortal reports whether a request is one that a [Portal] serves.
func ForPortal(r *http.Request) bool {
	if r.URL.RawQuery == "" {
		return false
	}
	query := r.URL.Query()
	return query.Has("signin") || r.Method == http.MethodGet && query.Has("state") && (query.Has("code") || query.Has("error"))
}

// Address returns the URL that a client has sent a request to, without its query.
func Address(r *http.Request) string { return httpx.RequestURL(r).String() }

func (p *Portal) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	// A page elsewhere could post its owner's token along with their link.
	if err := new(http.CrossOriginProtection).Check(r); err != nil {
		show(w, http.StatusForbidden, page{Title: "Not signed in", Text: "The form was sent from another site."})
		return
	}
	switch query := r.URL.Query(); {
	case !query.Has("signin"):
		p.comeBack(w, r, query)
	case r.Method == http.MethodDelete:
		p.signOut(w, r, query.Get("server"))
	case r.Method == http.MethodGet || r.Method == http.MethodPost:
		p.arrive(w, r, visit{Server: query.Get("server"), Link: query.Get("signin")})
	default:
		header.Set("Allow", "GET, POST, DELETE")
		w.WriteHeader(http.StatusMethodNotAllowed)
	}
}

// arrive finds out who has opened a link.
func (p *Portal) arrive(w http.ResponseWriter, r *http.Request, v visit) {
	if token := strings.TrimSpace(r.PostFormValue("token")); token != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+token)
	}
	caller, err := p.Identify(r)
	if err == nil {
		p.open(w, r, caller, v)
		return
	}
	form := page{Title: "Who are you?", Text: "This link is for one caller of the gateway. Show that it is you.", Form: true}
	if r.Method == http.MethodPost {
		form.Text = "The gateway does not know that token."
	}
	if p.Issuer == nil || r.Method == http.MethodPost || r.URL.Query().Has("form") {
		show(w, http.StatusUnauthorized, form)
		return
	}
	state := rand.Text()
	v.Verifier = oauth2.GenerateVerifier()
	target, err := p.Issuer.Page(r.Context(), p.redirectURL(r, v.Server), state, v.Verifier)
	if err != nil {
		p.Log.Error("finding the sign-in page of auth.oidc", "error", err)
		show(w, http.StatusUnauthorized, form)
		return
	}
	setVisit(w, r, state, &v)
	http.Redirect(w, r, target, http.StatusSeeOther)
}

// redirectURL returns where a browser that signs in to a server comes back to.
func (p *Portal) redirectURL(r *http.Request, server string) string {
	return cmp.Or(cmp.Or(p.Accounts("")[server], &Config{}).RedirectURL, Address(r))
}

// open sends a caller on to the server's issuer, if the link is theirs.
func (p *Portal) open(w http.ResponseWriter, r *http.Request, caller string, v visit) {
	account := p.Accounts(caller)[v.Server]
	if account == nil {
		p.fail(w, r, v.Server, errBadLink)
		return
	}
	opened, target, err := account.openLink(r.Context(), v.Link, Address(r))
	if err != nil {
		p.fail(w, r, v.Server, err)
		return
	}
	setVisit(w, r, opened.Flow.State, &visit{Server: v.Server, Caller: caller, Browser: opened.Browser})
	http.Redirect(w, r, target, http.StatusSeeOther)
}

// comeBack takes an issuer's answer.
func (p *Portal) comeBack(w http.ResponseWriter, r *http.Request, answer url.Values) {
	v, found := visitOf(r, answer.Get("state"))
	setVisit(w, r, answer.Get("state"), nil)
	if v.Verifier != "" && p.Issuer != nil {
		caller, err := p.Issuer.Identify(r.Context(), p.redirectURL(r, v.Server), answer.Get("code"), v.Verifier)
		if err != nil {
			p.Log.Warn("a browser's sign-in at auth.oidc failed", "error", err, "answer", excerpt(answer.Get("error")))
			show(w, http.StatusUnauthorized, page{Title: "Not signed in", Text: "The gateway could not tell who you are. Open the link again."})
			return
		}
		p.open(w, r, caller, v)
		return
	}
	if !found { // a program that keeps no cookies can show its caller again
		var err error
		v.Caller, err = p.Identify(r)
		if err != nil {
			p.fail(w, r, "", errBadLink)
			return
		}
	}
	// The code can be traded only once, so that goes on if the browser leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), refreshTimeout)
	defer cancel()
	for name, account := range p.Accounts(v.Caller) {
		if found && name != v.Server {
			continue
		}
		switch err := account.useLink(ctx, answer, v.Browser, !found); {
		case errors.Is(err, errBadLink):
			continue
		case err != nil:
			p.fail(w, r, name, err)
		default:
			p.Changed(v.Caller, name)
			show(w, http.StatusOK, page{Title: "Signed in to " + name, Text: "You can close this page, and go back to your client."})
		}
		return
	}
	p.fail(w, r, v.Server, errBadLink)
}

func (p *Portal) signOut(w http.ResponseWriter, r *http.Request, server string) {
	caller, err := p.Identify(r)
	if err != nil {
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "unauthorized", http.StatusUnauthorized)
		return
	}
	account := p.Accounts(caller)[server]
	if account == nil {
		http.Error(w, "callers do not sign in to a server of that name", http.StatusNotFound)
		return
	}
	if err := account.SignOut(r.Context()); err != nil {
		p.Log.Error("signing a caller out", "server", server, "error", err)
		http.Error(w, "the token store has failed", http.StatusServiceUnavailable)
		return
	}
	p.Changed(caller, server)
	w.WriteHeader(http.StatusNoContent)
}

func (p *Portal) fail(w http.ResponseWriter, r *http.Request, server string, err error) {
	if errors.Is(err, errBadLink) {
		show(w, http.StatusForbidden, page{Title: "This link is not for you", Form: r.URL.Query().Has("signin"),
			Text: "It is another caller's, has expired or has been used. Make the call again for a new one."})
		return
	}
	p.Log.Warn("a caller's sign-in failed", "server", server, "error", err)
	show(w, http.StatusBadGateway, page{Title: "Not signed in", Text: fmt.Sprintf("Signing in to %s failed: %v.", server, err)})
}

// visitCookie returns the cookie for a flow's state, without a value. Over TLS, its prefix
// keeps a sibling domain from setting it.
func visitCookie(r *http.Request, state string) *http.Cookie {
	sum := sha256.Sum256([]byte(state))
	cookie := &http.Cookie{Name: fmt.Sprintf("toolmux-signin-%x", sum[:16]), Path: "/", MaxAge: -1, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if strings.HasPrefix(Address(r), "https:") {
		cookie.Name, cookie.Secure = "__Host-"+cookie.Name, true
	}
	return cookie
}

// setVisit gives the browser a visit to keep, or with nil takes it back.
func setVisit(w http.ResponseWriter, r *http.Request, state string, v *visit) {
	cookie := visitCookie(r, state)
	if v != nil {
		data, _ := json.Marshal(v) // it has only strings
		cookie.Value, cookie.MaxAge = base64.RawURLEncoding.EncodeToString(data), int(linkLife.Seconds())
	}
	http.SetCookie(w, cookie)
}

func visitOf(r *http.Request, state string) (v visit, found bool) {
	cookie, _ := r.Cookie(visitCookie(r, state).Name)
	data, err := base64.RawURLEncoding.DecodeString(cmp.Or(cookie, &http.Cookie{}).Value)
	found = err == nil && json.Unmarshal(data, &v) == nil
	return v, found
}
