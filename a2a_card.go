package toolmux

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
)

// BuildAgentCard returns the card of an agent whose JSON-RPC is at url, unless
// config, which may be nil, has a URL. It lists the skills that config lets through,
// and never tools. A2A wants at least one, so with none it lists the general skill "ask".
func BuildAgentCard(url string, skills []Skill, config *A2AConfig) *a2a.AgentCard {
	config = cmp.Or(config, &A2AConfig{})
	card := &a2a.AgentCard{
		Name:                cmp.Or(config.Name, "toolmux"),
		Description:         cmp.Or(config.Description, "An agent that does tasks with its tools."),
		Version:             cmp.Or(config.Version, libraryVersion()),
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(cmp.Or(config.URL, url), a2a.TransportProtocolJSONRPC)},
		Capabilities:        a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes:   []string{"text/plain", "application/json", "image/png", "image/jpeg", "image/gif", "image/webp"},
		DefaultOutputModes:  []string{"text/plain"},
	}
	add := func(name, description string) {
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: name, Name: name, Description: description, Tags: []string{name}})
	}
	for _, skill := range skills {
		if config.Skills == nil || slices.Contains(config.Skills, skill.Name) {
			add(skill.Name, skill.Description)
		}
	}
	if card.Skills == nil {
		add(generalSkill, card.Description)
	}
	return card
}

func (s *a2aServer) serveCard(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the card is read with GET", http.StatusMethodNotAllowed)
		return
	}
	card := BuildAgentCard(agentURL(r), s.loop.skills(r.Context()), &s.config)
	if scheme, _, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		card.SecuritySchemes = a2a.NamedSecuritySchemes{"bearer": a2a.HTTPAuthSecurityScheme{Scheme: "Bearer"}}
		card.SecurityRequirements = a2a.SecurityRequirementsOptions{{"bearer": {}}}
	}
	data, _ := json.Marshal(card) // it holds only strings
	sum := sha256.Sum256(data)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "private, max-age=60") // it depends on the caller and on the request's headers
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum[:12]))
	// The ETag alone says whether the card has changed: skills change with no date.
	r = r.Clone(r.Context())
	r.Header.Del("If-Modified-Since")
	http.ServeContent(w, r, "", time.Now(), bytes.NewReader(data))
}

// agentURL returns the URL of the JSON-RPC endpoint, as whoever asks for the card
// sees it. A forged header misleads only its sender.
func agentURL(r *http.Request) string {
	first := func(header string) string {
		value, _, _ := strings.Cut(r.Header.Get(header), ",")
		return strings.TrimSpace(value)
	}
	forwarded := map[string]string{}
	for pair := range strings.SplitSeq(first("Forwarded"), ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		forwarded[strings.ToLower(name)] = strings.Trim(value, `"`)
	}
	u := url.URL{Scheme: "http", Host: cmp.Or(first("X-Forwarded-Host"), forwarded["host"], r.Host)}
	if proto := cmp.Or(first("X-Forwarded-Proto"), forwarded["proto"]); strings.EqualFold(proto, "https") || proto == "" && r.TLS != nil {
		u.Scheme = "https"
	}
	mount := "" // what http.StripPrefix has taken
	if asked, err := url.ParseRequestURI(r.RequestURI); err == nil {
		mount = strings.TrimSuffix(asked.Path, a2asrv.WellKnownAgentCardPath)
	}
	return u.JoinPath(first("X-Forwarded-Prefix"), mount, "/").String()
}
