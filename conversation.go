package toolmux

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/modelwire"
)

// A Conversation is all that a [Client] needs in order to go on, also where a run
// has stopped for an answer. It can be stored as JSON and continued in another
// process. A run never changes the one that it is given: it returns the next.
// Its holder is trusted, as that of a [Pending] is.
type Conversation struct {
	Version int    `json:"version"`         // of the format; a run sets it
	ID      string `json:"id,omitempty"`    // its name in a [ConversationStore]
	Owner   string `json:"owner,omitempty"` // the [Caller]'s name; nobody else can continue it

	// If Pinned is set, the model is shown this system prompt and these tools
	// whatever the client has now: see [ModelReply.Pin]. That makes no tool callable.
	Pinned bool       `json:"pinned,omitempty"`
	System string     `json:"system,omitempty"`
	Tools  []ToolInfo `json:"tools,omitempty"`

	// Messages is the whole transcript, also where the model is no longer shown all of it.
	Messages []Message `json:"messages"`

	// Revision is how often the store has saved it. It is last, so that a save changes only the end of the JSON.
	Revision int64 `json:"revision,omitempty"`
}

const conversationVersion = 1

// A Role says who a [Message] is from.
type Role string

// The roles.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// A Message is one entry of a transcript.
type Message struct {
	Role   Role    `json:"role"`
	Text   string  `json:"text,omitempty"`
	Images []Image `json:"images,omitempty"` // of a user or a tool

	// These are an assistant's. Raw is the turn as the provider wrote it, with its
	// reasoning. A model of the same Style sends Raw back in place of Text and Calls.
	Calls []ToolCall      `json:"calls,omitempty"`
	Style string          `json:"style,omitempty"`
	Raw   json.RawMessage `json:"raw,omitempty"`

	// These are a tool's. Pending is set while the call waits for an answer.
	CallID  string   `json:"callId,omitempty"`
	IsError bool     `json:"isError,omitempty"`
	Pending *Pending `json:"pending,omitempty"`

	// Compaction is set where the loop has shortened what the model is shown: it says how, for
	// the messages up to this one. It counts for nothing once the message is at another index.
	Compaction json.RawMessage `json:"compaction,omitempty"`
}

// An Image is the bytes of a PNG, JPEG, GIF or WebP file.
type Image []byte

// MIMEType returns the image's type, such as "image/png", from its first bytes.
func (image Image) MIMEType() string { return http.DetectContentType(image) }

// Base64 returns the image in the encoding that providers take.
func (image Image) Base64() string { return base64.StdEncoding.EncodeToString(image) }

// A ToolCall is a model's request to run a tool.
type ToolCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Args is a JSON object. Where a model wrote something that is not JSON, it is
	// that text as a JSON string, and no tool runs.
	Args json.RawMessage `json:"args,omitempty"`
}

// Pending returns the call that the next [Answer] goes to, or nil if none waits.
func (c *Conversation) Pending() *Pending {
	if i := c.waiting(); i >= 0 {
		return c.Messages[i].Pending
	}
	return nil
}

// waiting returns the index of the first message that waits for an answer, or -1.
func (c *Conversation) waiting() int {
	if c == nil { // as in the result of a run that failed at once
		return -1
	}
	return slices.IndexFunc(c.Messages, func(m Message) bool { return m.Pending != nil })
}

// callOf returns the call whose result is message i.
func (c *Conversation) callOf(i int) ToolCall {
	id := c.Messages[i].CallID
	for _, m := range slices.Backward(c.Messages[:i]) {
		if j := slices.IndexFunc(m.Calls, func(call ToolCall) bool { return call.ID == id }); j >= 0 {
			return m.Calls[j]
		}
	}
	return ToolCall{ID: id}
}

// wellFormedCalls gives each call an id, and arguments that can be stored as JSON.
func wellFormedCalls(calls []ToolCall) []ToolCall {
	calls = slices.Clone(calls)
	for i := range calls {
		call := &calls[i]
		if call.ID == "" {
			call.ID = modelwire.NewCallID()
		}
		call.Args = rawjson.OrEmpty(call.Args)
		if !rawjson.Valid(call.Args) {
			call.Args = rawjson.Quote(string(call.Args))
		}
	}
	return calls
}

// What a model reads in place of a result.
const (
	noteInterrupted = "The run was interrupted during this call. The tool may or may not have run."
	noteNotStarted  = "The run was stopped before this call. The tool did not run."
	noteCutOff      = "The message with this call was cut off. The tool did not run."
	noteUnanswered  = "The call stopped for an answer from the user, who gave none. It asked: "
)

func failedCall(call ToolCall, note string) Message {
	return Message{Role: RoleTool, CallID: call.ID, Text: note, IsError: true}
}

// Conversation loads the caller's conversation of that id from the client's store.
// One that has never been saved has no messages.
func (c *Client) Conversation(ctx context.Context, id string) (*Conversation, error) {
	if c.Store == nil {
		return nil, fmt.Errorf("conversation %q: the client has no Store", id)
	}
	conv, owner := &Conversation{Version: conversationVersion}, CallerFrom(ctx).Name
	data, revision, err := c.Store.LoadConversation(ctx, owner, id)
	if err == nil && data != nil {
		err = json.Unmarshal(data, conv)
	}
	if err != nil {
		return nil, fmt.Errorf("loading conversation %q: %w", id, err)
	}
	conv.ID, conv.Owner, conv.Revision = id, owner, revision
	return conv, nil
}

// Conversations lists the caller's conversations, the last changed first. The client's store must be a [ConversationLister].
func (c *Client) Conversations(ctx context.Context) ([]ConversationInfo, error) {
	lister, ok := c.Store.(ConversationLister)
	if !ok {
		return nil, errNoLister
	}
	return lister.ListConversations(ctx, CallerFrom(ctx).Name)
}

// DeleteConversation removes the caller's conversation of that id, if there is one. A run
// that is working on it fails at its next save. The client's store must be a [ConversationLister].
func (c *Client) DeleteConversation(ctx context.Context, id string) error {
	lister, ok := c.Store.(ConversationLister)
	if !ok {
		return errNoLister
	}
	return lister.DeleteConversation(ctx, CallerFrom(ctx).Name, id)
}

var errNoLister = errors.New("the client needs a Store that is a ConversationLister, to list or delete conversations")

// open returns a copy of the conversation that in continues.
func (c *Client) open(ctx context.Context, in *Input) (Conversation, error) {
	if err := recordFrom(ctx).call.Caller.check(); err != nil {
		return Conversation{}, err
	}
	from, owner := in.Conversation, CallerFrom(ctx).Name
	switch {
	case from != nil && in.ConversationID != "" && in.ConversationID != from.ID:
		return Conversation{}, fmt.Errorf("the input has conversation %q and the ConversationID %q", from.ID, in.ConversationID)
	case from == nil && in.Answer != nil:
		return Conversation{}, errors.New("an Answer needs the Conversation whose request it answers")
	case from == nil && in.ConversationID != "":
		var err error
		from, err = c.Conversation(ctx, in.ConversationID)
		if err != nil {
			return Conversation{}, err
		}
	case from == nil:
		from = &Conversation{}
	}
	if from.Version > conversationVersion {
		return Conversation{}, fmt.Errorf("the conversation has format version %d, and this program reads up to %d", from.Version, conversationVersion)
	}
	if from.Owner != owner && (from.Version != 0 || from.Owner != "") { // one made by hand has no owner yet
		return Conversation{}, errors.New("the conversation belongs to another caller")
	}
	conv := *from
	conv.Version, conv.Owner, conv.Messages = conversationVersion, owner, slices.Clone(from.Messages)
	return conv, nil
}

// save stores conv, if it has an id and the client a store.
func (c *Client) save(ctx context.Context, conv *Conversation) error {
	return (&conversationSaver{store: c.Store, once: true}).save(ctx, conv)
}

// A conversationSaver saves one conversation again and again, and encodes only the messages that have changed.
type conversationSaver struct {
	store ConversationStore // may be nil
	once  bool              // there is no next save to prepare for
	data  []byte            // what the store has, or nil if that is not known
	ends  []int             // where in data each message ends, up to the first that has changed
}

// changed says that message i is no longer as it was saved. For 0, the fields before the messages may have changed too.
func (s *conversationSaver) changed(i int) { s.ends = s.ends[:min(i, len(s.ends))] }

func (s *conversationSaver) save(ctx context.Context, conv *Conversation) error {
	if s.store == nil || conv.ID == "" {
		return nil
	}
	from, tail, ends, err := s.encode(*conv)
	if err == nil {
		err = s.write(ctx, conv, from, tail)
	}
	if err != nil {
		return fmt.Errorf("saving conversation %q: %w", conv.ID, err)
	}
	if !s.once {
		s.data, s.ends = append(s.data[:from], tail...), ends
	}
	conv.Revision++
	return nil
}

// encode returns the JSON of the next revision, as the first from bytes of s.data and then tail.
func (s *conversationSaver) encode(conv Conversation) (from int, tail []byte, ends []int, err error) {
	messages, ends := conv.Messages, s.ends
	if len(ends) > 0 {
		from = ends[len(ends)-1]
	} else {
		head := conv
		head.Messages, head.Revision = []Message{}, 0
		tail, err = json.Marshal(head)
		if err != nil {
			return 0, nil, nil, err
		}
		tail = bytes.TrimSuffix(tail, []byte("]}"))
	}
	pieces, end := [][]byte{tail}, from+len(tail)
	for _, m := range messages[len(ends):] {
		data, err := typeschema.Encode(&m)
		if err != nil {
			return 0, nil, nil, err
		}
		if len(ends) > 0 {
			pieces, end = append(pieces, []byte(",")), end+1
		}
		pieces, end = append(pieces, data), end+len(data)
		ends = append(ends, end)
	}
	return from, bytes.Join(append(pieces, fmt.Appendf(nil, `],"revision":%d}`, conv.Revision+1)), nil), ends, nil
}

func (s *conversationSaver) write(ctx context.Context, conv *Conversation, from int, tail []byte) error {
	if patcher, ok := s.store.(ConversationPatcher); ok && conv.Revision > 0 {
		if s.data == nil { // its holder may have edited the conversation since it was stored
			data, revision, err := s.store.LoadConversation(ctx, conv.Owner, conv.ID)
			if err != nil {
				return err
			}
			if revision != conv.Revision {
				return ErrConversationChanged
			}
			s.data = bytes.Clone(data)
		}
		old, same := s.data[from:], 0
		for same < min(len(old), len(tail)) && old[same] == tail[same] {
			same++
		}
		if keep := from + same; keep >= len(s.data)/2 {
			return patcher.PatchConversation(ctx, conv.Owner, conv.ID, ConversationPatch{conv.Revision, len(s.data), keep, tail[same:]})
		}
	}
	if from > 0 {
		tail = slices.Concat(s.data[:from], tail)
	}
	return s.store.SaveConversation(ctx, conv.Owner, conv.ID, tail, conv.Revision)
}
