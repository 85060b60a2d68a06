package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	a2alog "github.com/a2aproject/a2a-go/v2/log"

	"github.com/toolmux/toolmux/internal/httpx"
)

// maxResponse is the most bytes of one response or stream.
const maxResponse = 64 << 20

// A link is the way to an agent, as one reading of its card described it.
type link struct {
	Card   *a2a.AgentCard
	client *a2aclient.Client
}

// dial reads the card at cardURL. A URL with no path stands for the well-known one.
func dial(ctx context.Context, base *http.Client, cardURL string) (*link, error) {
	ctx, client := quiet(ctx), *base
	client.Transport = limited{cmp.Or(base.Transport, http.DefaultTransport)}
	card, err := (&agentcard.Resolver{Client: &client, CardParser: parseCard}).Resolve(ctx, cardURL)
	if err != nil {
		return nil, clean(err)
	}
	c, err := a2aclient.NewFromCard(ctx, card, a2aclient.WithJSONRPCTransport(&client), a2aclient.WithRESTTransport(&client))
	if err != nil {
		return nil, clean(err)
	}
	return &link{card, c}, nil
}

// parseCard reads the parts of a card that a call needs. The rest, such as a
// security scheme in the form of another version, must not fail the agent.
func parseCard(data []byte) (*a2a.AgentCard, error) {
	var c struct {
		Description         string
		ProtocolVersion     string // where cards before 1.0 have it
		URL                 string // where cards before 1.0 have the interface
		SupportedInterfaces []a2a.AgentInterface
		Capabilities        struct{ Streaming bool }
		Skills              []struct {
			ID, Name, Description string
			Examples              []string
		}
	}
	if err := json.Unmarshal(data, &c); err != nil {
		return nil, fmt.Errorf("this is not an agent card: %w", err)
	}
	card := &a2a.AgentCard{Description: c.Description, Capabilities: a2a.AgentCapabilities{Streaming: c.Capabilities.Streaming}}
	for _, s := range c.Skills {
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: cmp.Or(s.ID, s.Name), Name: s.Name, Description: s.Description, Examples: s.Examples})
	}
	var offered []string
	for _, i := range c.SupportedInterfaces {
		major, _, _ := strings.Cut(string(i.ProtocolVersion), ".")
		if major != "1" || i.ProtocolBinding != a2a.TransportProtocolJSONRPC && i.ProtocolBinding != a2a.TransportProtocolHTTPJSON {
			offered = append(offered, fmt.Sprintf("%s over %s", i.ProtocolVersion, i.ProtocolBinding))
			continue
		}
		if _, err := httpx.ParseURL(i.URL); err != nil {
			return nil, fmt.Errorf("the card's interface: %w", err)
		}
		card.SupportedInterfaces = append(card.SupportedInterfaces, &i)
	}
	if c.URL != "" && offered == nil {
		offered = []string{cmp.Or(c.ProtocolVersion, "0.3")}
	}
	switch {
	case card.SupportedInterfaces != nil:
		return card, nil
	case offered == nil:
		return nil, errors.New("this is not an agent card: it has no supportedInterfaces")
	}
	return nil, fmt.Errorf("the agent speaks A2A %s, and toolmux speaks %s over JSONRPC or HTTP+JSON", strings.Join(slices.Compact(offered), " and "), a2a.Version)
}

type limited struct{ next http.RoundTripper }

func (l limited) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := l.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxResponse)
	}
	return resp, err
}

func clean(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("%w: the limit is %d bytes", httpx.ErrTooLarge, maxResponse)
	}
	return httpx.Error(err)
}

// quiet keeps the SDK from writing URLs to the program's default logger.
func quiet(ctx context.Context) context.Context {
	return a2alog.AttachLogger(ctx, slog.New(slog.DiscardHandler))
}
