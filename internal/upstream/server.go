// Package upstream keeps the link to one MCP server, of either era, and passes
// its messages as raw JSON.
package upstream

import (
	"context"
	"errors"

	"github.com/toolmux/toolmux/internal/rawjson"
)

// A Server is the link to one MCP server. It outlives restarts of the server.
type Server struct{}

// Listing returns what the server last offered. It is never nil.
func (s *Server) Listing() *Listing { return &Listing{} }

// Do sends a request and returns its result. An error that the server sent is a
// bare *jsonrpc.Error, and no other error is or wraps one.
func (s *Server) Do(ctx context.Context, call *Call) (rawjson.Object, error) {
	return nil, errors.ErrUnsupported
}

// Subscribe passes the params of the server's updates of a resource to updated,
// which must not block, until stop is called. It lasts across restarts.
func (s *Server) Subscribe(ctx context.Context, uri string, updated func(params rawjson.Object)) (stop func(), err error) {
	return nil, errors.ErrUnsupported
}
