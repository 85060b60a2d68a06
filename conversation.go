package toolmux

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/toolmux/toolmux/internal/task"
)

// A Conversation is all that a [Client] needs in order to go on, also where a run
// has stopped for an answer. It can be stored as JSON and continued in another
// process. A run never changes the one that it is given: it returns the next.
// Its holder is trusted, as that of a [Pending] is.
type Conversation struct {
	Version  int    `json:"version"`            // of the format; a run sets it
	ID       string `json:"id,omitempty"`       // its name in a [ConversationStore]
	Revision int64  `json:"revision,omitempty"` // how often that store has saved it
	Owner    string `json:"owner,omitempty"`    // the [Caller]'s name; nobody else can continue it

	// If Pinned is set, the model is shown this system prompt and these tools
	// whatever the client has now: see [ModelReply.Pin]. That makes no tool callable.
	Pinned bool       `json:"pinned,omitempty"`
	System string     `json:"system,omitempty"`
	Tools  []ToolInfo `json:"tools,omitempty"`

	Messages []Message `json:"messages"`
}

const conversationVersion = 1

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

// A ConversationStore keeps conversations, as JSON, by owner and id. Two owners'
// conversations are apart even where their ids are the same.
type ConversationStore interface {
	// LoadConversation returns what was saved last, and its revision. Where there is
	// nothing, that is nil, 0 and no error.
	LoadConversation(ctx context.Context, owner, id string) (data []byte, revision int64, err error)
	// SaveConversation stores data as revision+1 if the stored revision is still
	// revision, in one atomic step, and returns [ErrConversationChanged] if it is
	// not. It may keep data.
	SaveConversation(ctx context.Context, owner, id string, data []byte, revision int64) error
}

// ErrConversationChanged says that another run has saved the conversation since it was loaded.
var ErrConversationChanged = task.ErrConversationChanged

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
	return c.saveWith(ctx, conv, &conversationEncoder{})
}

func (c *Client) saveWith(ctx context.Context, conv *Conversation, encoder *conversationEncoder) error {
	if c.Store == nil || conv.ID == "" {
		return nil
	}
	next := *conv
	next.Revision++
	data, err := encoder.encode(next)
	if err == nil {
		err = c.Store.SaveConversation(ctx, conv.Owner, conv.ID, data, conv.Revision)
	}
	if err != nil {
		return fmt.Errorf("saving conversation %q: %w", conv.ID, err)
	}
	conv.Revision++
	return nil
}

// A conversationEncoder gives the JSON of a conversation that is saved again and
// again, and encodes only the messages that have changed.
type conversationEncoder struct {
	messages []Message
	encoded  [][]byte // each but the first starts with its comma
}

func (e *conversationEncoder) encode(conv Conversation) ([]byte, error) {
	n := 0
	for n < min(len(e.messages), len(conv.Messages)) && sameMessage(e.messages[n], conv.Messages[n]) {
		n++
	}
	e.messages, e.encoded = e.messages[:n], e.encoded[:n]
	for _, m := range conv.Messages[n:] {
		data, err := json.Marshal(m)
		if err != nil {
			return nil, err
		}
		if len(e.encoded) > 0 {
			data = slices.Insert(data, 0, ',')
		}
		e.messages, e.encoded = append(e.messages, m), append(e.encoded, data)
	}
	conv.Messages = []Message{}
	rest, err := json.Marshal(conv)
	if err != nil {
		return nil, err
	}
	end := len(rest) - len("]}") // Messages is the last field
	return bytes.Join(slices.Concat([][]byte{rest[:end]}, e.encoded, [][]byte{rest[end:]}), nil), nil
}
