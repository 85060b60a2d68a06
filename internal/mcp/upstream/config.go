package upstream

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/proc"
)

// A Config says how to reach one instance of a server. It has no defaults: every limit and function must be set.
type Config struct {
	Name string
	Pool *Pool

	// One of these three is set.
	Process   *proc.Spec
	InProcess *mcp.Server
	URL       *url.URL

	Header  http.Header
	SSE     bool
	Client  *http.Client
	Account *signin.Account // nil never signs in
	// Values, unless it is nil, has the context values for an in-process server, or for HTTP
	// requests. Then the request of a call has those of its own context instead.
	Values context.Context

	Version       string // of the protocol; "" is the newest that the server speaks
	ClientVersion string

	// Shared says that several callers use the instance. Otherwise Meet is called before each
	// handshake. It returns the capabilities of the instance's client, and its session if it has one.
	Shared bool
	Meet   func(context.Context) (capabilities json.RawMessage, session ask.Session)

	Budgets budget.Set
	Owner   string // the caller whose instance it is, unless it is Shared

	Timeout, CallTimeout         time.Duration
	MaxCallTime                  time.Duration // 0 for no limit
	Delay                        time.Duration // before the first attempt, unless a request is waiting
	MaxBytes, MaxItems, MaxPages int

	// What follows a failed start: with Retry, further attempts; with OnDemand, one at the
	// next request; with neither, nothing. An instance that has once been up always restarts.
	Retry, OnDemand bool

	// Known is listed until the server has spoken. It comes from [Pool.NewListing] or another instance.
	Known *Listing
	// Replaces is an instance that is being retired for this one. Its subscriptions
	// and later requests pass to this one.
	Replaces *Server

	// Select picks the tools that are listed and can be called.
	Select func(tools []rawjson.Object) Selection
	// Locked makes a call wait for a list that is known to have changed.
	Locked bool

	Secrets    *strings.Replacer // applied to errors and to what is logged
	Logger     *slog.Logger
	StateLevel slog.Level // of the log lines that repeat what OnState and OnListing tell
	OnState    func()     // both are called with no lock held
	OnListing  func(before, after *Listing)
}
