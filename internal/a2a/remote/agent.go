// Package remote is the client of one A2A agent: it reads the card, and sees a task
// through to its end, with the agent's questions put to whoever made the call.
package remote

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/parts"
	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
)

// Config is the root package's AgentConfig, which says what the fields mean.
type Config struct {
	Card                 string
	Headers              map[string]string
	Disabled             bool
	Timeout, CallTimeout time.Duration
	HTTPClient           *http.Client
}

const (
	defaultTimeout     = 10 * time.Second
	defaultCallTimeout = 30 * time.Minute
)

// An Agent is a remote agent. It is safe for concurrent use.
type Agent struct {
	// OnFailure is called when a call could not reach the agent. Set it before the first call.
	OnFailure func()

	name      string
	config    Config
	versions  protocol.Versions
	cardURL   *url.URL
	transport *http.Transport
	base      *http.Client // sets no headers
	client    *http.Client
	link      atomic.Pointer[link] // from the last card that could be read
	closed    atomic.Bool
}

// New checks a config. It contacts nothing.
func New(name string, config Config, versions protocol.Versions) (*Agent, error) {
	a := &Agent{name: name, config: config, versions: versions, transport: httpx.NewTransport()}
	err := percaller.Refuse("card", config.Card)
	if err != nil {
		return nil, a.failure(err)
	}
	a.cardURL, err = httpx.ParseURL(config.Card)
	if err != nil {
		return nil, a.failure(fmt.Errorf("card: %w", err))
	}
	a.base = cmp.Or(config.HTTPClient, &http.Client{Transport: a.transport})
	a.client = httpx.WithHeaders(a.base, a.cardURL, sharedHeaders(config.Headers))
	return a, nil
}

// A Skill is something that an agent does.
type Skill struct{ ID, Title, Description string }

// ReadCard reads the card, and returns its skills if it has changed, and otherwise nil.
func (a *Agent) ReadCard(ctx context.Context) ([]Skill, error) {
	timeout := cmp.Or(a.config.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	link, err := dial(ctx, a.client, a.cardURL, a.versions)
	if err != nil {
		return nil, a.failure(err)
	}
	old := a.link.Swap(link)
	if old != nil && reflect.DeepEqual(old.Card, link.Card) {
		return nil, nil
	}
	return skillsOf(link.Card), nil
}

func skillsOf(card *a2a.AgentCard) (skills []Skill) {
	if len(card.Skills) == 0 {
		return []Skill{{ID: parts.GeneralSkill, Description: card.Description}}
	}
	seen := map[string]bool{}
	for _, skill := range card.Skills {
		description := cmp.Or(skill.Description, skill.Name, card.Description)
		if len(skill.Examples) > 0 {
			description += "\nExamples of tasks:\n- " + strings.Join(skill.Examples, "\n- ")
		}
		if !seen[skill.ID] {
			seen[skill.ID], skills = true, append(skills, Skill{skill.ID, skill.Name, description})
		}
	}
	return skills
}

// Close takes no more calls. Those in flight go on until their contexts end.
func (a *Agent) Close() {
	a.closed.Store(true)
	a.transport.CloseIdleConnections()
}

// failure names the agent in err, and hides any header that the agent has quoted.
func (a *Agent) failure(err error) error {
	var secrets httpx.Secrets
	secrets.AddHeaders(a.config.Headers)
	return fmt.Errorf("agent %q: %s", a.name, secrets.Redactor().Replace(err.Error()))
}
