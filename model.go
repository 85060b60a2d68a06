package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/modelwire"
	"github.com/toolmux/toolmux/internal/modelwire/window"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A Model writes the next message of a conversation. [NewModel] returns one that
// calls a provider. It may be called concurrently.
type Model interface {
	// Generate must not change req, nor keep it after it returns.
	Generate(ctx context.Context, req *ModelRequest) (*ModelReply, error)
}

// ModelFunc makes a [Model] of a function.
type ModelFunc func(context.Context, *ModelRequest) (*ModelReply, error)

// Generate calls f.
func (f ModelFunc) Generate(ctx context.Context, req *ModelRequest) (*ModelReply, error) {
	return f(ctx, req)
}

// A ModelRequest is all that a model is shown for one turn.
type ModelRequest struct {
	System   string
	Tools    []ToolInfo
	Messages []Message // each tool call is followed by its result

	// ToolChoice is empty if the model may choose, or else [ToolChoiceNone],
	// [ToolChoiceRequired] or the name of the tool that it must call.
	ToolChoice string

	// Summary marks a request for a summary of old turns. It has one message and no tools,
	// and its reply does not become a turn.
	Summary bool

	// Emit, unless it is nil, takes the reply as it is written: events of the kinds
	// [EventText], [EventReasoning] and [EventRetry]. Call it from the goroutine of
	// Generate. If a model emits no text, its reply's text becomes one event.
	Emit func(RunEvent)

	encoded *encodedRequest // shared by the turns of a run
}

// The values of a ToolChoice that are not the name of a tool.
const (
	ToolChoiceNone     = "none"     // the model may call no tool
	ToolChoiceRequired = "required" // it must call some tool
)

// A ModelReply is a model's turn.
type ModelReply struct {
	Message Message // its Role is set for it
	Usage   Usage

	// Stop is [StopLength] or [StopRefused] if the turn did not end as the model
	// meant it to. None of its calls then runs.
	Stop StopReason

	// Pin says that the provider accepts Message back only under the same system
	// prompt and tools. The conversation keeps them from then on.
	Pin bool
}

// Usage counts tokens.
type Usage struct {
	InputTokens      int `json:"inputTokens"`
	OutputTokens     int `json:"outputTokens"`
	CachedTokens     int `json:"cachedTokens,omitempty"`     // the part of the input that was read from a cache
	CacheWriteTokens int `json:"cacheWriteTokens,omitempty"` // the part of the input that was written to a cache
	ReasoningTokens  int `json:"reasoningTokens,omitempty"`  // the part of the output that was reasoning
}

// LLMConfig says which model to call.
type LLMConfig struct {
	// Style is the API: "openai" (Chat Completions, which most other servers speak
	// too; the default), "openai-responses" or "anthropic".
	Style   string `json:"style"`
	BaseURL string `json:"baseUrl"` // empty means the style's own provider
	Model   string `json:"model"`

	// APIKey defaults to the provider's variable, such as OPENAI_API_KEY, but only on
	// that provider's own host.
	APIKey  string            `json:"apiKey"`
	Headers map[string]string `json:"headers"`

	MaxTokens int `json:"maxTokens"` // the longest reply; 0 leaves it to the server, or means 16,384 for "anthropic"
	// Params is a JSON object of further members for each request, such as
	// temperature or thinking. A null removes a member.
	Params json.RawMessage `json:"params"`

	Timeout    time.Duration `json:"timeout"`    // the server's longest silence; 0 means 10 minutes
	MaxRetries int           `json:"maxRetries"` // 0 means 2, and a negative number none
	HTTPClient *http.Client  `json:"-"`          // nil means http.DefaultTransport
}

// NewModel returns the model that config describes. It contacts nothing.
func NewModel(config LLMConfig) (Model, error) {
	config.Style = cmp.Or(config.Style, "openai")
	endpoint, err := modelwire.New(modelwire.Config(config))
	if err != nil {
		return nil, fmt.Errorf("llm: %w", err)
	}
	export := map[string]func([]Tool) []json.RawMessage{"openai": ToOpenAI, "openai-responses": ToOpenAIResponses, "anthropic": ToAnthropic}
	return &remoteModel{config.Model, config.Style, endpoint, export[config.Style]}, nil
}

// A ModelError is a failure that a provider has reported, with no key in it.
type ModelError struct {
	StatusCode int    // 0 if it came inside a reply
	Code       string // the provider's, such as "context_length_exceeded" or "overloaded_error"
	Message    string
}

func (e *ModelError) Error() string {
	label := e.Code
	if e.StatusCode != 0 {
		label = strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.StatusCode, e.Code))
	}
	return cmp.Or(label, "error") + ": " + e.Message
}

// Is makes a provider's refusal of a request for its length match [ErrContextLength].
func (e *ModelError) Is(target error) bool {
	return errors.Is(ErrContextLength, target) && modelwire.Overflows(e.StatusCode, e.Code, e.Message)
}

// ErrContextLength says that a request does not fit the model's window. When a [Model]
// returns an error that matches it, the loop shortens the request and tries once more.
var ErrContextLength = errors.New("the request does not fit the model's context window")

type remoteModel struct {
	name, style string
	endpoint    *modelwire.Endpoint
	export      func([]Tool) []json.RawMessage
}

// Name returns the provider whose API the model speaks, and the model's own name.
func (m *remoteModel) Name() (provider, model string) {
	return strings.TrimSuffix(m.style, "-responses"), m.name
}

func (m *remoteModel) Generate(ctx context.Context, req *ModelRequest) (*ModelReply, error) {
	const advice = "turn on search, or give it fewer tools"
	if limit := m.endpoint.MaxTools; limit > 0 && len(req.Tools) > limit {
		return nil, fmt.Errorf("model %q takes at most %d tools, and there are %d: %s", m.name, limit, len(req.Tools), advice)
	}
	var emit modelwire.Emit
	if req.Emit != nil {
		emit = func(kind, text string) { req.Emit(RunEvent{Kind: EventKind(kind), Text: text}) }
	}
	tools, messages := cmp.Or(req.encoded, &encodedRequest{}).update(m, req)
	turn, err := m.endpoint.Send(ctx, modelwire.Request{System: req.System, Tools: tools, ToolChoice: req.ToolChoice, Messages: messages}, emit)
	if failure, ok := errors.AsType[*modelwire.Error](err); ok {
		err = &ModelError{failure.Status, failure.Code, failure.Message}
		switch {
		case failure.Status == http.StatusBadRequest && len(req.Tools) > modelwire.UsualMaxTools:
			err = fmt.Errorf("%w (if %d tools are too many for it, %s)", err, len(req.Tools), advice)
		case failure.Status == http.StatusNotFound && failure.Code == "":
			err = fmt.Errorf("%w (check the model's name, and the base URL, which usually ends in /v1)", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("model %q: %w", m.name, err)
	}
	reply := &ModelReply{
		Message: Message{Role: RoleAssistant, Text: turn.Text, Style: m.style, Raw: turn.Raw},
		Usage:   Usage(turn.Usage),
		Pin:     turn.Pin,
	}
	for _, call := range turn.Calls {
		reply.Message.Calls = append(reply.Message.Calls, ToolCall(call))
	}
	if turn.Refused {
		reply.Stop = StopRefused
	} else if turn.CutOff {
		reply.Stop = StopLength
	}
	return reply, nil
}

// An encodedRequest is a run's last request in a provider's form, so that the next
// costs only what it adds. It checks what it has against each request, which a
// hook may have changed; parts that share their memory compare at once.
type encodedRequest struct {
	mu          sync.Mutex // a Model may pass one request to several others
	style       string
	tools       []ToolInfo
	definitions json.RawMessage
	messages    []Message
	transcript  modelwire.Transcript
	starts      []int // where each message starts in the transcript
}

func (e *encodedRequest) update(m *remoteModel, req *ModelRequest) (json.RawMessage, modelwire.Transcript) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.style != m.style || !slices.EqualFunc(e.tools, req.Tools, sameDefinition) {
		tools := make([]Tool, len(req.Tools))
		for i, info := range req.Tools {
			tools[i] = &funcTool{info: info}
		}
		e.tools, e.definitions = slices.Clone(req.Tools), rawjson.Array(m.export(tools)...)
	}
	n := 0
	for e.style == m.style && n < min(len(e.messages), len(req.Messages)) && sameMessage(&e.messages[n], &req.Messages[n]) {
		n++
	}
	isResult := func(messages []Message) bool { return n < len(messages) && messages[n].Role == RoleTool }
	for n > 0 && (isResult(e.messages) || isResult(req.Messages)) { // results are encoded with their turn
		n--
	}
	if n < len(e.messages) { // clipped, since a request under way may still read the rest
		e.messages, e.transcript, e.starts = e.messages[:n], slices.Clip(e.transcript[:e.starts[n]]), e.starts[:n]
	}
	e.style, e.messages = m.style, append(e.messages, req.Messages[n:]...)
	e.encode(m, n)
	return e.definitions, e.transcript
}

func sameDefinition(a, b ToolInfo) bool {
	return a.Name == b.Name && a.Title == b.Title && a.Description == b.Description && bytes.Equal(a.InputSchema, b.InputSchema)
}

func sameMessage(a, b *Message) bool {
	sameCall := func(a, b ToolCall) bool { return a.ID == b.ID && a.Name == b.Name && bytes.Equal(a.Args, b.Args) }
	sameImage := func(a, b Image) bool { return bytes.Equal(a, b) }
	return a.Role == b.Role && a.Text == b.Text && a.Style == b.Style && a.CallID == b.CallID && a.IsError == b.IsError &&
		bytes.Equal(a.Raw, b.Raw) && slices.EqualFunc(a.Images, b.Images, sameImage) && slices.EqualFunc(a.Calls, b.Calls, sameCall)
}

// encode adds the messages from start on to the transcript. The results of one turn go together.
func (e *encodedRequest) encode(m *remoteModel, start int) {
	t, messages := &e.transcript, e.messages
	var results []modelwire.Result
	// Another provider's ids may be too long for this one, or repeat from turn to turn.
	turn, foreign := 0, false
	id := func(id string) string {
		if foreign {
			return fmt.Sprintf("call_%d_%.8x", turn, sha256.Sum256([]byte(id)))
		}
		return id
	}
	for i := start; i < len(messages); i++ {
		message := &messages[i]
		images := convertImages[[]byte](message.Images)
		e.starts = append(e.starts, len(*t))
		switch message.Role {
		case RoleTool:
			results = append(results, modelwire.Result{CallID: id(message.CallID), Text: message.Text, Images: images, IsError: message.IsError})
			if i+1 == len(messages) || messages[i+1].Role != RoleTool {
				t.Add(m.endpoint.Results(results))
				results = nil
			}
		case RoleAssistant:
			turn, foreign = i, message.Style != "" && message.Style != m.style
			if message.Style == m.style && message.Raw != nil {
				t.Add(message.Raw)
				continue
			}
			calls := make([]modelwire.Call, len(message.Calls))
			for i, call := range message.Calls {
				calls[i] = modelwire.Call{ID: id(call.ID), Name: call.Name, Args: call.Args}
			}
			t.Add(m.endpoint.Assistant(message.Text, calls))
		default:
			t.Add(m.endpoint.User(message.Text, images))
		}
	}
}

func convertImages[To, From ~[]byte](images []From) (converted []To) {
	for _, image := range images {
		converted = append(converted, To(image))
	}
	return converted
}

func (image Image) check() error {
	if textfile.ImageType(image) == "" {
		return fmt.Errorf("it is %s, not PNG, JPEG, GIF or WebP", image.MIMEType())
	}
	return nil
}

// ToOpenAI returns the "tools" of a request to OpenAI's Chat Completions API, which
// takes at most 128.
//
// Like the other exports, it gives one definition for each tool, in order, and
// repairs what the provider would refuse in a schema, so that one odd tool never
// fails a whole request. Of tools with one name, only the first is exported.
func ToOpenAI(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return openAIFunction().With("function", head.With("parameters", toolschema.ForOpenAI(schema)).JSON())
	})
}

// ToOpenAIResponses returns the "tools" of a request to OpenAI's Responses API.
// Strict mode is off, since it would make every optional argument required.
func ToOpenAIResponses(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return append(openAIFunction(), head...).With("parameters", toolschema.ForOpenAI(schema)).With("strict", json.RawMessage("false"))
	})
}

func openAIFunction() rawjson.Object {
	return rawjson.Object{{Name: "type", Value: json.RawMessage(`"function"`)}}
}

// ToAnthropic returns the "tools" of a request to Anthropic's Messages API. An
// argument whose name Anthropic refuses gets another, and [Toolkit.Execute] changes
// it back before any middleware or tool sees it.
func ToAnthropic(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return head.With("input_schema", toolschema.ForAnthropic(schema))
	})
}

// ToGemini returns the "functionDeclarations" of a tool in a request to Gemini,
// which takes at most 512.
func ToGemini(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return head.With("parametersJsonSchema", toolschema.ForGemini(schema))
	})
}

// exportTools calls define with each tool's name and description, and its schema.
func exportTools(tools []Tool, define func(head rawjson.Object, schema json.RawMessage) rawjson.Object) []json.RawMessage {
	definitions, seen := make([]json.RawMessage, 0, len(tools)), map[string]bool{}
	for _, tool := range tools {
		info := tool.Info()
		name := names.Derive("", info.Name, info.Name)
		if seen[name] {
			continue
		}
		seen[name] = true
		head := rawjson.Object{
			{Name: "name", Value: rawjson.Quote(name)},
			{Name: "description", Value: rawjson.Quote(cmp.Or(info.Description, info.Title, name))},
		}
		definitions = append(definitions, define(head, info.InputSchema).JSON())
	}
	return definitions
}

// OpenAISchema returns the tool's input schema as [ToOpenAI] repairs it, for an SDK or
// a framework that builds the rest of the definition itself.
func (t ToolInfo) OpenAISchema() json.RawMessage { return toolschema.ForOpenAI(t.InputSchema) }

// AnthropicSchema returns the tool's input schema as [ToAnthropic] repairs it.
func (t ToolInfo) AnthropicSchema() json.RawMessage { return toolschema.ForAnthropic(t.InputSchema) }

// GeminiSchema returns the tool's input schema as [ToGemini] repairs it.
func (t ToolInfo) GeminiSchema() json.RawMessage { return toolschema.ForGemini(t.InputSchema) }

// ExecuteForModel runs a call that a model has made in a loop of your own, and returns its
// result as [Result.ForModel] does. Whatever goes wrong, a tool that does not exist too,
// becomes text that the model can act on. Questions and approvals go to [Options.WaitFor].
func (tk *Toolkit) ExecuteForModel(ctx context.Context, name string, args json.RawMessage) (text string, images []Image, failed bool) {
	result, err := tk.execute(ctx, tk.exposureWithSearch(name), name, args) // the loop may offer the search tools
	if err != nil {
		result = ErrorResult(err)
	}
	text, images = result.ForModel(0)
	return text, images, result.IsError()
}

const defaultMaxResultBytes = 100_000

// ForModel returns the result as a model should read it, and as [Client] shows it.
//
// The text is [Result.Text], with its middle left out if it has more than maxBytes; 0
// means 100,000. The images are those that every provider accepts, and the text says
// how many others there were.
func (r *Result) ForModel(maxBytes int) (text string, images []Image) {
	if maxBytes <= 0 {
		maxBytes = defaultMaxResultBytes
	}
	if only := wire.OnlyText(r.fields.Get("content")); only != "" { // the usual result needs no second pass for images
		return modelwire.Clip(only, maxBytes), nil
	}
	text = modelwire.Clip(r.Text(), maxBytes)
	room, left := maxImageBytes, 0
	for _, block := range r.Content() {
		switch image := Image(block.Data); {
		case block.Type != "image" && !strings.HasPrefix(block.MIMEType, "image/") || len(image) == 0:
		case len(image) > room || len(images) == maxResultImages || image.check() != nil || window.LongerSide(image) > maxImageSide:
			left++
		default:
			images, room = append(images, image), room-len(image)
		}
	}
	if left > 0 {
		text += fmt.Sprintf("\n[Images not shown, for their size, number or format: %d]", left)
	}
	return text, images
}

// An image that a provider refuses would fail every later turn of its conversation,
// so these are the limits of the strictest.
const (
	maxImageBytes   = (5 << 20) / 4 * 3 // 5 MiB in base64; also for those of one result together
	maxImageSide    = 8000              // a screenshot of a whole page can pass it in few bytes
	maxResultImages = 20
)
