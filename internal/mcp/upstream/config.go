package upstream

import (
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/sys/proc"
)

// A Config says how to reach a server. It has no defaults: every limit and function must be set.
type Config struct {
	Name string

	Process *proc.Spec // nil for a remote server
	URL     *url.URL
	Header  http.Header
	SSE     bool
	Client  *http.Client
	Account *signin.Account // nil never signs in

	Version       string // of the protocol; "" is the newest that the server speaks
	ClientVersion string

	Timeout, CallTimeout         time.Duration
	IdleTimeout                  time.Duration // 0 never stops
	MaxBytes, MaxItems, MaxPages int
	Retry                        bool

	// Known, which may be nil, is listed until the server has spoken. With Lazy, the
	// server starts at the first request.
	Known *Listing
	Lazy  bool
	// Replaces is a server that is being retired for this one. Its subscriptions,
	// parked calls and later requests pass to this one.
	Replaces *Server

	// Select picks the tools that are listed and can be called.
	Select func(tools []rawjson.Object) (kept []rawjson.Object, withheld []string)
	// Locked makes a call wait for a list that is known to have changed.
	Locked bool

	Secrets    *strings.Replacer // applied to errors and to what is logged
	Logger     *slog.Logger
	StateLevel slog.Level // of the log lines that repeat what OnState and OnListing tell
	OnState    func()     // both are called with no lock held
	OnListing  func()
}
