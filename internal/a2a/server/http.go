package server

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	a2alog "github.com/a2aproject/a2a-go/v2/log"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Under http.StripPrefix the path may have lost its first slash.
	switch path := "/" + strings.TrimPrefix(r.URL.Path, "/"); {
	case path == a2asrv.WellKnownAgentCardPath:
		s.serveCard(w, r)
	case path != "/" && path != "/mcp":
		http.NotFound(w, r)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "this is an A2A agent: see "+a2asrv.WellKnownAgentCardPath, http.StatusMethodNotAllowed)
	default:
		s.serveRPC(w, r, path == "/mcp")
	}
}

func (s *Server) serveRPC(w http.ResponseWriter, r *http.Request, isMCP bool) {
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
	version := cmp.Or(r.Header.Get(a2a.SvcParamVersion), r.URL.Query().Get(a2a.SvcParamVersion), "0.3") // as A2A says
	switch ours := string(a2a.Version); {
	case isMCP:
		refuseRPC(w, body, -32601, a2a.ErrMethodNotFound, "method not found: this server is an A2A agent, and does not serve MCP")
	case version != ours && !strings.HasPrefix(version, ours+"."):
		refuseRPC(w, body, -32009, a2a.ErrVersionNotSupported,
			fmt.Sprintf("this agent speaks A2A %[1]s, and the request is for %.20[2]s; a %[1]s client sends the header %[3]s: %[1]s", ours, version, a2a.SvcParamVersion))
	default:
		r = r.WithContext(a2alog.AttachLogger(r.Context(), s.methods.opts.Log))
		r.Body = io.NopCloser(bytes.NewReader(body))
		s.rpc.ServeHTTP(w, r)
	}
}

// refuseRPC answers a request with an error, in the form of the SDK's own.
func refuseRPC(w http.ResponseWriter, request []byte, code int64, kind error, message string) {
	o, _ := rawjson.ParseObject(request)
	data, _ := json.Marshal([]any{a2a.NewError(kind, message).ErrorInfo()}) // it holds only strings
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(wire.Response(o.Get("id"), nil, &jsonrpc.Error{Code: code, Message: message, Data: data}).Line())
}

func (s *Server) serveCard(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the card is read with GET", http.StatusMethodNotAllowed)
		return
	}
	card := s.methods.agent.Card(r.Context(), agentURL(r))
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
