package inbound

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// This file has what goes to a client outside its requests, on its standing stream.

// So many log messages wait for a slow client, before the oldest are dropped.
const (
	maxQueuedLogs     = 256
	maxQueuedLogBytes = 1 << 20
)

// Life implements [ask.Session].
func (s *session) Life() context.Context { return s.life }

// Listening implements [ask.Session].
func (s *session) Listening() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.began != nil { // over HTTP, the stream is a request of its own
		return s.stream != nil && s.stream.Err() == nil
	}
	return s.version != "" || s.greeted
}

// Ask implements [ask.Session]. A server may ask as it starts, while the client's own handshake is not over.
func (s *session) Ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	select {
	case <-s.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	capabilities, _, revision := s.settings()
	if err := wire.CheckCapability(capabilities, method, params); err != nil {
		return nil, err
	}
	return sendRequest(ctx, s.standing.Load(), revision, method, params)
}

// Log implements [ask.Session].
func (s *session) Log(params rawjson.Object) {
	standing := s.standing.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if standing == nil || s.ended || !wire.LevelReaches(params.Text("level"), s.logLevel) {
		return
	}
	kept := 0
	for size := params.Size(); kept < min(len(s.logs), maxQueuedLogs-1); kept++ {
		size += s.logs[len(s.logs)-1-kept].Size()
		if size > maxQueuedLogBytes {
			break
		}
	}
	s.logs = append(slices.Delete(s.logs, 0, len(s.logs)-kept), params)
	if !s.logging {
		s.logging = true
		go s.sendLogs(standing)
	}
}

func (s *session) sendLogs(standing *sdkPeer) {
	select {
	case <-s.ready:
	case <-s.life.Done():
	}
	for {
		s.mu.Lock()
		logs := s.logs
		s.logs, s.logging = nil, len(logs) > 0
		s.mu.Unlock()
		if len(logs) == 0 {
			return
		}
		for _, params := range logs {
			sendNotification(standing, s.negotiated(), "notifications/message", params)
		}
	}
}

// WatchRoots implements [ask.Session].
func (s *session) WatchRoots(changed func()) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rootsWatchers = append(slices.Clip(s.rootsWatchers), &changed)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.rootsWatchers = slices.DeleteFunc(slices.Clone(s.rootsWatchers), func(other *func()) bool { return other == &changed })
	}
}

// notified acts on a notification of the client that is about its session.
func (s *session) notified(method string) {
	switch method {
	case "notifications/initialized":
		if s.standing.Load() != nil {
			s.markReady()
		}
	case wire.RootsChanged:
		s.mu.Lock()
		watchers := s.rootsWatchers
		s.mu.Unlock()
		for _, changed := range watchers {
			(*changed)()
		}
	}
}
