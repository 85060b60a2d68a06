package server

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/httpx"
)

// ServePublicCard answers a request that has no credentials, if it asks for the card, and
// reports whether it did. That card says how to sign in, and lists no skill. The issuer of
// access tokens may be empty.
func (s *Server) ServePublicCard(w http.ResponseWriter, r *http.Request, issuer string) bool {
	if pathOf(r) != protocol.CardPath {
		return false
	}
	card := s.methods.card(r)
	card.Skills = []a2a.AgentSkill{}
	requireToken(card)
	if issuer != "" {
		card.SecuritySchemes["oidc"] = a2a.OpenIDConnectSecurityScheme{OpenIDConnectURL: strings.TrimSuffix(issuer, "/") + "/.well-known/openid-configuration"}
		card.SecurityRequirements = append(card.SecurityRequirements, a2a.SecurityRequirements{"oidc": {}})
	}
	s.methods.serveCard(w, r, card)
	return true
}

// card returns the agent's card, with an interface for each version.
func (m *methods) card(r *http.Request) *a2a.AgentCard {
	card := m.agent.Card(r.Context(), agentURL(r))
	for _, earlier := range m.opts.Versions[1:] {
		same := *card.SupportedInterfaces[0]
		same.ProtocolVersion = earlier.Number()
		card.SupportedInterfaces = append(card.SupportedInterfaces, &same)
	}
	return card
}

// callersCard returns the card for a request that has passed the auth check.
func (m *methods) callersCard(r *http.Request) *a2a.AgentCard {
	card := m.card(r)
	if httpx.BearerToken(r.Header) != "" {
		requireToken(card)
	}
	return card
}

// requireToken makes a card say that callers need a bearer token, and get their skills with it.
func requireToken(card *a2a.AgentCard) {
	card.SecuritySchemes = a2a.NamedSecuritySchemes{"bearer": a2a.HTTPAuthSecurityScheme{Scheme: "Bearer"}}
	card.SecurityRequirements = a2a.SecurityRequirementsOptions{{"bearer": {}}}
	card.Capabilities.ExtendedAgentCard = true
}

// extendedCard gives a client that has read the public card the one with its caller's skills.
func (m *methods) extendedCard(x *exchange) error {
	if m.agent.Caller(x.r.Context()) == "" {
		return fmt.Errorf("%w: this agent has no extended card", a2a.ErrUnsupportedOperation)
	}
	return x.reply(m.callersCard(x.r))
}

func (m *methods) serveCard(w http.ResponseWriter, r *http.Request, card *a2a.AgentCard) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the card is read with GET", http.StatusMethodNotAllowed)
		return
	}
	data, _ := cmp.Or(find(m.opts.Versions, askedVersion(r)), protocol.Current).Marshal(card) // it holds only strings
	sum := sha256.Sum256(data)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "private, max-age=60") // it depends on the caller and on the request's headers
	w.Header().Add("Vary", "Authorization, "+a2a.SvcParamVersion)
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum[:12]))
	// The ETag alone says whether the card has changed: skills change with no date.
	r = r.Clone(r.Context())
	r.Header.Del("If-Modified-Since")
	http.ServeContent(w, r, "", time.Now(), bytes.NewReader(data))
}

// agentURL returns the URL of the JSON-RPC endpoint, as whoever asks for the card
// sees it. A forged header misleads only its sender.
func agentURL(r *http.Request) string {
	u := httpx.RequestURL(r)
	u.Host, u.Path = cmp.Or(httpx.Forwarded(r, "host"), u.Host), strings.TrimSuffix(u.Path, protocol.CardPath)
	return u.JoinPath("/").String()
}
