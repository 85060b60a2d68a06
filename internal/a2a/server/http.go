package server

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := pathOf(r); {
	case path == protocol.CardPath:
		s.methods.serveCard(w, r, s.methods.callersCard(r))
	case path != "/" && path != "/mcp":
		http.NotFound(w, r)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "this is an A2A agent: see "+protocol.CardPath, http.StatusMethodNotAllowed)
	default:
		s.servePost(w, r, path == "/mcp")
	}
}

// pathOf returns a request's path, which under http.StripPrefix may have lost its first slash.
func pathOf(r *http.Request) string { return "/" + strings.TrimPrefix(r.URL.Path, "/") }

func (s *Server) servePost(w http.ResponseWriter, r *http.Request, isMCP bool) {
	// A web page can post the other types with no preflight.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); !isMCP && kind != "application/json" && kind != "application/a2a+json" {
		http.Error(w, "the Content-Type must be application/json", http.StatusUnsupportedMediaType)
		return
	}
	body, err := io.ReadAll(r.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		http.Error(w, fmt.Sprintf("the request is over the limit of %d bytes", tooLarge.Limit), http.StatusRequestEntityTooLarge)
		return
	} else if err != nil {
		http.Error(w, "the request's body is incomplete", http.StatusBadRequest)
		return
	}
	var refusal error
	if isMCP {
		refusal = fmt.Errorf("%w: this server is an A2A agent, and does not serve MCP", a2a.ErrMethodNotFound)
	}
	s.methods.serveRPC(w, r, body, refusal)
}
