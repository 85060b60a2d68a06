// Package modeltest has scripted stand-ins for the model providers' servers. A script
// says what the model answers. The servers refuse what the real ones are known to
// refuse, and share no code with the client that they test.
package modeltest

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/modelrules"
)

// Styles lists the APIs that a server can speak.
var Styles = []string{"openai", "openai-responses", "anthropic"}

// The usage that every reply reports.
const (
	InputTokens     = 100
	CachedTokens    = 40
	OutputTokens    = 20
	ReasoningTokens = 5
)

// A Turn is a server's answer to one request.
type Turn struct {
	Reasoning string // which must then come back with the turn's calls
	Text      string
	Calls     []Call
	CutOff    bool // by the token limit
	Refused   bool

	Status int         // fails the request, with Text as the message
	Header http.Header // is added to the response
	Fault  Fault
}

// A Call is a tool call. Args is sent as it is, valid or not.
type Call struct{ Name, Args string }

// A Fault is what becomes of a stream just before its end.
type Fault int

// The faults.
const (
	Overload   Fault = iota + 1 // an error event
	Disconnect                  // the connection closes
	Hang                        // silence, until the client leaves
)

// A Request is what a server has been sent, in terms that the styles share.
type Request struct {
	Header   http.Header
	Body     []byte
	System   string
	Tools    []string
	Messages []Message

	large bool   // an image has a side over 2,000 pixels
	bound string // a digest of all that new reasoning is tied to
}

// Last returns the last message.
func (r *Request) Last() Message { return r.Messages[len(r.Messages)-1] }

// A Message is a user's message, an assistant's turn or one tool result.
type Message struct {
	Role   string // "user", "assistant" or "tool"
	Text   string
	Images int

	calls     []string // their ids
	callID    string
	reasoning string // a digest
}

// A Script answers a request that the server has accepted. It may be called concurrently.
type Script func(*Request) Turn

// Turns returns a script that gives the turns in order, and then repeats the last.
func Turns(turns ...Turn) Script {
	var mu sync.Mutex
	return func(*Request) Turn {
		mu.Lock()
		defer mu.Unlock()
		turn := turns[0]
		if len(turns) > 1 {
			turns = turns[1:]
		}
		return turn
	}
}

// Within returns a script that refuses a request of more than so many tokens, at four bytes
// of its body to a token, and otherwise answers as script does.
func Within(tokens int, script Script) Script {
	return func(r *Request) Turn {
		if n := len(r.Body) / 4; n > tokens {
			return Turn{Status: http.StatusBadRequest, Text: fmt.Sprintf("prompt is too long: %d tokens > %d maximum", n, tokens)}
		}
		return script(r)
	}
}

// A Server is a scripted model on a loopback port. Its URL is the base URL.
type Server struct {
	*httptest.Server
	style  style
	script Script

	mu        sync.Mutex
	requests  []*Request
	turns     int
	reasoning map[string]string // by call id, the digest of the reasoning that led to it
}

// A style is one API.
type style interface {
	path() string
	// read checks what is particular to the style, and fills in r.
	read(r *Request, body object) error
	write(r *Request, t *reply) (whole object, events []object)
	failure(status int, message string) object
}

// A reply is a Turn with its ids.
type reply struct {
	Turn
	id     string
	digest string // of the reasoning, as read will find it; write sets it
}

func (t *reply) callID(i int) string { return fmt.Sprintf("call_%s_%d", t.id, i) }

// New starts a server of one of the [Styles]. The caller closes it.
func New(name string, script Script) *Server {
	s := &Server{script: script, reasoning: map[string]string{}}
	s.style = map[string]style{"openai": chat{}, "openai-responses": responses{}, "anthropic": anthropic{}}[name]
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+s.style.path(), s.serve)
	mux.HandleFunc("POST /v1"+s.style.path(), s.serve)
	s.Server = httptest.NewServer(mux)
	return s
}

// Start is [New] for the length of a test.
func Start(t testing.TB, style string, script Script) *Server {
	s := New(style, script)
	t.Cleanup(s.Close)
	return s
}

// Requests returns the requests so far, with the refused ones.
func (s *Server) Requests() []*Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) serve(w http.ResponseWriter, req *http.Request) {
	r := &Request{Header: req.Header}
	r.Body, _ = io.ReadAll(req.Body)
	var body object
	t := &reply{}
	err := json.Unmarshal(r.Body, &body)
	if err == nil {
		err = s.style.read(r, body)
	}
	s.mu.Lock()
	if err == nil {
		err = s.check(r, body)
	}
	s.requests = append(s.requests, r)
	s.turns++
	t.id = fmt.Sprint(s.turns)
	s.mu.Unlock()
	if err != nil {
		t.Turn = Turn{Status: http.StatusBadRequest, Text: err.Error()}
	} else {
		t.Turn = s.script(r)
	}
	maps.Copy(w.Header(), t.Header)
	w.Header().Set("Content-Type", "application/json")
	if t.Status != 0 {
		w.WriteHeader(t.Status)
		_ = json.NewEncoder(w).Encode(s.style.failure(t.Status, t.Text))
		return
	}
	whole, events := s.style.write(r, t)
	s.mu.Lock()
	for i := range t.Calls {
		s.reasoning[t.callID(i)] = t.digest
	}
	s.mu.Unlock()
	if body["stream"] == true {
		s.stream(w, req, events, t.Fault)
	} else {
		_ = json.NewEncoder(w).Encode(whole)
	}
}

// ending stands in a list of events before those that end the reply.
var ending object

func (s *Server) stream(w http.ResponseWriter, req *http.Request, events []object, fault Fault) {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	send := func(event object) {
		if name := text(event, "type"); name != "" {
			fmt.Fprintf(w, "event: %s\n", name)
		}
		fmt.Fprintf(w, "data: %s\n\n", encode(event))
		w.(http.Flusher).Flush()
	}
	for _, event := range events {
		switch {
		case event != nil:
			send(event)
		case fault == Overload:
			send(s.style.failure(0, "Overloaded"))
			return
		case fault == Disconnect:
			panic(http.ErrAbortHandler)
		case fault == Hang:
			<-req.Context().Done()
			return
		}
	}
	if s.style == (chat{}) {
		fmt.Fprint(w, "data: [DONE]\n\n")
	}
}

// check applies the rules that the styles share.
func (s *Server) check(r *Request, body object) error {
	if text(body, "model") == "" || len(r.Messages) == 0 {
		return errors.New("a request needs a model and a message")
	}
	var open []string
	for i, m := range slices.Concat(r.Messages, []Message{{Role: "user"}}) {
		if m.Role == "tool" {
			j := slices.Index(open, m.callID)
			if j < 0 {
				return fmt.Errorf("message %d: the tool result %q answers no call of the turn before it", i, m.callID)
			}
			open = slices.Delete(open, j, j+1)
			continue
		}
		if len(open) > 0 {
			return fmt.Errorf("message %d: no tool result was found for %q", i, open)
		}
		for _, id := range m.calls {
			if want := s.reasoning[id]; want != "" && want != m.reasoning {
				return fmt.Errorf("message %d: the reasoning that led to call %q is missing or changed", i, id)
			}
			if slices.Contains(open, id) {
				return fmt.Errorf("message %d: the call id %q is repeated", i, id)
			}
			open = append(open, id)
		}
	}
	return nil
}

// readTools checks the definitions by the provider's rules, and notes their names.
func readTools(r *Request, body object, provider modelrules.Provider) error {
	var definitions []json.RawMessage
	for _, tool := range list(body, "tools") {
		definitions = append(definitions, encode(tool))
		r.Tools = append(r.Tools, cmp.Or(text(tool, "name"), text(child(tool, "function"), "name")))
	}
	if body["tools"] != nil && definitions == nil && provider == modelrules.OpenAI {
		return errors.New("tools must not be an empty list")
	}
	return modelrules.Check(provider, definitions)
}

// checkImage checks that base64 data is an image of the type that it claims.
func checkImage(mediaType, data string) error {
	image, err := base64.StdEncoding.DecodeString(data)
	if kind := http.DetectContentType(image); err != nil || kind != mediaType || !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return fmt.Errorf("the data is not a supported image of type %q", mediaType)
	}
	return nil
}

func checkDataURL(url string) error {
	mediaType, data, _ := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
	return checkImage(mediaType, data)
}
