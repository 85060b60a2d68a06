package toolmux

import (
	"context"
	"iter"
)

// A Client runs a model over a toolkit: it calls the model, runs the tools that the
// model asks for, feeds the results back, and repeats. It needs a Model, or a
// Toolkit whose config has one; every other field is optional. It is safe for
// concurrent use. A run sees and calls only the tools of the [Caller] of its context.
type Client struct {
	Toolkit *Toolkit
	Model   Model  // nil means the one in the toolkit's config
	System  string // the system prompt; the catalog of the toolkit's skills follows it

	MaxTurns       int // the most model calls in a run; 0 means 10
	MaxConcurrency int // the most tools that a run has running at once; 0 means 8
	MaxResultBytes int // the most text of one result that the model is shown; 0 means 100,000

	// Search shows the model search_tools, call_tool, the skill tool and the tools
	// named in AlwaysShow, in place of the whole list.
	Search     bool
	AlwaysShow []string

	// BeforeModel may set the fields of a request, and replace the elements of its
	// lists, for that turn alone. AfterModel may change a reply before it is acted
	// on. An error from either ends the run.
	BeforeModel func(context.Context, *ModelRequest) error
	AfterModel  func(context.Context, *ModelRequest, *ModelReply) error

	// WaitFor answers the tools' requests; nil means the toolkit's. With neither, a
	// request stops the run with [StopPending].
	WaitFor WaitFor

	// Store keeps the conversations that have an id. A run saves before it runs tools
	// and when it ends, and fails with [ErrConversationChanged] if another run has
	// saved in between.
	Store ConversationStore
}

// Input is what a run starts from. With no Prompt, Images or Answer, the run goes
// on from where the conversation stopped, as after [StopMaxTurns] or an error.
type Input struct {
	// Prompt and Images are the user's message. It drops any request that is pending.
	Prompt string
	Images []Image

	// Answer, in place of a message, answers the pending request of Conversation.
	Answer *Answer

	// Conversation is the one to continue. ConversationID loads one from the client's
	// Store instead, or starts it. With neither, the run starts one that is not stored.
	Conversation   *Conversation
	ConversationID string

	claimed bool // whoever gives the Answer has made sure that it is given once
}

// A RunResult is what a run has done.
type RunResult struct {
	Text         string        // of the model's last message
	Stop         StopReason    // empty if the run failed
	Conversation *Conversation // the whole transcript, to continue from
	Calls        []CallRecord  // this run's, in the model's order
	Usage        Usage         // this run's
	Turns        int           // how often this run called the model
}

// A CallRecord is a tool call and its whole result.
type CallRecord struct {
	ToolCall
	Result *Result
}

// A StopReason says why a run ended.
type StopReason string

// The reasons for a run to end.
const (
	StopDone     StopReason = "done"      // the model has answered
	StopPending  StopReason = "pending"   // a call needs an answer: see [Conversation.Pending]
	StopMaxTurns StopReason = "max_turns" // the model has not read the last results yet
	StopLength   StopReason = "length"    // the reply was cut off by a token limit
	StopRefused  StopReason = "refused"   // the model or the provider's filter refused
)

// A RunEvent is one step of a run.
type RunEvent struct {
	Kind     EventKind
	Text     string     // of EventText and EventReasoning; for EventRetry, the reason
	Call     ToolCall   // of EventCall, EventProgress and EventResult
	Progress Progress   // of EventProgress
	Result   *Result    // of EventResult
	Run      *RunResult // of EventDone
}

// An EventKind says what a [RunEvent] is.
type EventKind string

// The kinds of event.
const (
	EventText      EventKind = "text"      // the next piece of the model's message
	EventReasoning EventKind = "reasoning" // the next piece of its reasoning
	EventRetry     EventKind = "retry"     // the turn starts again, and its pieces so far are void
	EventCall      EventKind = "call"      // a tool is about to run
	EventProgress  EventKind = "progress"  // it reports progress
	EventResult    EventKind = "result"    // it has finished, or stopped for an answer
	EventDone      EventKind = "done"      // the last event; the only one that can come with an error
)

// Run runs the loop until the model answers or something else stops it: see
// [RunResult.Stop]. The result is never nil. Beside an error it holds what was done
// before, and a conversation that can be continued, if one was opened.
func (c *Client) Run(ctx context.Context, in Input) (*RunResult, error) {
	return c.run(ctx, &in, nil)
}

// Stream is [Client.Run], step by step. The run waits for the body of the loop.
// Breaking out cancels the model and the tools, and waits for them to return.
func (c *Client) Stream(ctx context.Context, in Input) iter.Seq2[RunEvent, error] {
	return func(yield func(RunEvent, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		listening := true
		result, err := c.run(ctx, &in, func(e RunEvent) {
			if listening = listening && yield(e, nil); !listening {
				cancel()
			}
		})
		if listening {
			yield(RunEvent{Kind: EventDone, Run: result}, err)
		}
	}
}
