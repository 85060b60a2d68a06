package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/httpx"
)

// A link is the way to an agent, as one reading of its card described it.
type link struct {
	Card   *a2a.AgentCard
	client *http.Client

	// These are from the interface that has been chosen.
	version protocol.Version
	url     *url.URL
	tenant  string
	rest    bool // it is HTTP+JSON, and not JSON-RPC
}

// dial reads the card at cardURL. A URL with no path stands for the well-known one.
func dial(ctx context.Context, client *http.Client, cardURL *url.URL, versions protocol.Versions) (*link, error) {
	if cardURL.Path == "" || cardURL.Path == "/" {
		cardURL = cardURL.JoinPath(protocol.CardPath)
	}
	l := &link{client: client, version: protocol.Current}
	resp, err := l.do(ctx, http.MethodGet, cardURL, nil, "application/json")
	if err != nil {
		return nil, fmt.Errorf("reading its card: %w", err)
	}
	defer resp.Body.Close()
	data, err := httpx.ReadAll(resp.Body, maxResponse)
	if err == nil {
		l.Card, err = parseCard(data)
	}
	if err == nil {
		err = l.choose(versions)
	}
	return l, err
}

// parseCard reads the parts of a card that a call needs. The rest, such as a
// security scheme in the form of another version, must not fail the agent.
func parseCard(data []byte) (*a2a.AgentCard, error) {
	var c struct {
		Description         string
		SupportedInterfaces []a2a.AgentInterface
		Capabilities        struct{ Streaming bool }
		Skills              []struct {
			ID, Name, Description string
			Examples              []string
		}

		// Cards before 1.0 have their interfaces here.
		ProtocolVersion      a2a.ProtocolVersion
		URL                  string
		PreferredTransport   a2a.TransportProtocol
		AdditionalInterfaces []struct {
			URL       string
			Transport a2a.TransportProtocol
		}
	}
	if err := json.Unmarshal(data, &c); err != nil {
		return nil, fmt.Errorf("this is not an agent card: %w", err)
	}
	card := &a2a.AgentCard{Description: c.Description, Capabilities: a2a.AgentCapabilities{Streaming: c.Capabilities.Streaming}}
	for _, s := range c.Skills {
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: cmp.Or(s.ID, s.Name), Name: s.Name, Description: s.Description, Examples: s.Examples})
	}
	interfaces := c.SupportedInterfaces
	if c.URL != "" {
		interfaces = append(interfaces, a2a.AgentInterface{URL: c.URL, ProtocolBinding: c.PreferredTransport})
	}
	for _, i := range c.AdditionalInterfaces {
		interfaces = append(interfaces, a2a.AgentInterface{URL: i.URL, ProtocolBinding: i.Transport})
	}
	for _, i := range interfaces {
		i.ProtocolVersion = cmp.Or(i.ProtocolVersion, c.ProtocolVersion, protocol.Unversioned)
		i.ProtocolBinding = a2a.TransportProtocol(strings.ToUpper(string(cmp.Or(i.ProtocolBinding, a2a.TransportProtocolJSONRPC))))
		card.SupportedInterfaces = append(card.SupportedInterfaces, &i)
	}
	if interfaces == nil {
		return nil, errors.New("this is not an agent card: it has no supportedInterfaces")
	}
	return card, nil
}

// choose picks the card's first interface of the newest version that both sides speak.
func (l *link) choose(versions protocol.Versions) (err error) {
	for _, version := range versions {
		for _, i := range l.Card.SupportedInterfaces {
			l.rest = i.ProtocolBinding == a2a.TransportProtocolHTTPJSON && version == protocol.Current
			if major(i.ProtocolVersion) != major(version.Number()) || !l.rest && i.ProtocolBinding != a2a.TransportProtocolJSONRPC {
				continue
			}
			l.version, l.tenant = version, i.Tenant
			l.url, err = httpx.ParseURL(i.URL)
			if err != nil {
				return fmt.Errorf("the card's interface: %w", err)
			}
			return nil
		}
	}
	var offered []string
	for _, i := range l.Card.SupportedInterfaces {
		offered = append(offered, fmt.Sprintf("%s over %s", i.ProtocolVersion, i.ProtocolBinding))
	}
	earlier := "and 0.3 over JSONRPC"
	if len(versions) == 1 {
		earlier = "and 0.3 only if Options.A2ACompat is set"
	}
	return fmt.Errorf("the agent speaks A2A %s, and toolmux speaks %s over JSONRPC or HTTP+JSON, %s", strings.Join(slices.Compact(offered), " and "), a2a.Version, earlier)
}

func major(version a2a.ProtocolVersion) string {
	number, _, _ := strings.Cut(string(version), ".")
	return number
}
