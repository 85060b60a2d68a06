package auditlog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Config is the root package's AuditConfig.
type Config struct {
	File               string
	Arguments, Results bool
	MaxBytes           int
}

const defaultMaxBytes = 4096

// An Entry is what a line can say of an event. The root package's Event explains the fields.
type Entry struct {
	Time                       time.Time
	Duration                   time.Duration
	Method, Target, Outcome    string
	ID, Caller, Client, By     string
	Tool, Server, OriginalName string
	Kind, Message              string // of the request that a person has answered; Kind is "" for none

	Err    error
	Args   json.RawMessage
	Result rawjson.Object
}

// A Trail writes entries to a [Log], as one config says. It is safe for concurrent use.
type Trail struct {
	config Config
	file   *Log
	log    *slog.Logger

	// Anyone can cause a line for a refused token, and a full disk would stop all calls.
	refusedTokens *rate.Limiter
	skipped       atomic.Int64 // such lines since the last one that was written
	failing       atomic.Bool  // the failure to write has been logged
}

// NewTrail returns nil for no config. It keeps the file of previous, which may be nil, if the path is the same.
func NewTrail(c *Config, previous *Trail, log *slog.Logger) (*Trail, error) {
	if c == nil {
		return nil, nil
	}
	t := &Trail{config: *c, log: log, refusedTokens: rate.NewLimiter(10, 1000)}
	if previous != nil && previous.config.File == c.File {
		t.file = previous.file
		return t, nil
	}
	var err error
	t.file, err = Open(c.File)
	if err != nil {
		return nil, fmt.Errorf("audit: %w", err)
	}
	return t, nil
}

// SharesFile reports whether other, which may be nil, writes to the same open file.
func (t *Trail) SharesFile(other *Trail) bool { return other != nil && other.file == t.file }

// Ready reports whether a line could be written now.
func (t *Trail) Ready() bool {
	err := t.file.Ready()
	t.note(err)
	return err == nil
}

// note logs the first of a run of failures.
func (t *Trail) note(err error) {
	if failing := err != nil; t.failing.Load() != failing {
		t.failing.Store(failing)
		if failing {
			t.log.Error("refusing calls until the audit log can be written", "error", err)
		}
	}
}

// Close closes the file, and logs a failure.
func (t *Trail) Close() {
	if err := t.file.Close(); err != nil {
		t.log.Error("closing the audit log", "error", err)
	}
}

// Write adds an entry's line.
func (t *Trail) Write(e *Entry) {
	if e.Method == "question" { // its answer has a line, and so has a call that stops for one
		return
	}
	if e.Method == "auth" && !t.refusedTokens.Allow() {
		t.skipped.Add(1)
		return
	}
	line := Start(make([]byte, 0, 320), e.Time).Text("id", e.ID).Text("caller", e.Caller).Text("client", e.Client).
		Text("method", e.Method).Text("tool", e.Tool).Text("outcome", e.Outcome).Number("ms", float64(e.Duration.Microseconds())/1000).
		Optional("server", e.Server).Optional("originalName", e.OriginalName).Optional("target", e.Target).Optional("by", e.By).Optional("kind", e.Kind)
	if e.Method == "auth" && t.skipped.Load() > 0 {
		line = line.Number("skipped", float64(t.skipped.Swap(0)))
	}
	t.note(t.file.Write(t.config.addContents(line, e).End()))
}

// addContents adds what callers and tools have said, as far as the config asks for it.
func (c *Config) addContents(line Line, e *Entry) Line {
	limit := cmp.Or(c.MaxBytes, defaultMaxBytes)
	finished, ownWords := e.Outcome != "pending", e.Outcome == "denied" || e.ID == ""
	if e.Err != nil && finished && (ownWords || c.Arguments || c.Results) {
		line = line.Text("error", e.Err.Error())
	}
	if c.Arguments && e.Args != nil {
		line = line.JSON("arguments", e.Args, limit)
	}
	if c.Arguments && e.Kind != "" {
		line = line.Text("message", e.Message)
	}
	if c.Results && e.Result != nil && finished {
		line = line.JSON("result", e.Result.JSON(), limit)
	}
	return line
}
