package toolmux

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
)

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

func (l *modelLoop) execute(ctx context.Context, call ToolCall) (*Result, error) {
	return l.tk.execute(ctx, l.exposure, call.Name, call.Args)
}

// runCalls runs calls side by side, and puts their results in the first messages of
// out. Events reach the listener from this goroutine alone.
func (l *modelLoop) runCalls(ctx context.Context, calls []ToolCall, out []Message, execute func(context.Context, ToolCall) (*Result, error)) (failure error) {
	type outcome struct {
		index  int
		result *Result
		err    error
	}
	var (
		wg       sync.WaitGroup
		outcomes = make(chan outcome, len(calls))
		progress = make(chan RunEvent)
		results  = make([]*Result, len(calls))
	)
	ctx, cancel := context.WithCancel(ctx)
	defer wg.Wait() // the listener may panic
	defer cancel()
	l.unsaved = true
	for next, running := 0, 0; next < len(calls) || running > 0; {
		if next < len(calls) && running < cmp.Or(l.MaxConcurrency, defaultMaxConcurrency) {
			i, call := next, calls[next]
			next++
			if ctx.Err() == nil {
				l.emit(RunEvent{Kind: EventCall, Call: call})
			}
			if ctx.Err() != nil {
				out[i], failure = failedCall(call, noteNotStarted), cmp.Or(failure, ctx.Err())
				continue
			}
			running++
			wg.Go(func() {
				result, err := execute(l.reporting(ctx, call, progress), call)
				outcomes <- outcome{i, result, err}
			})
			continue
		}
		select {
		case e := <-progress:
			l.emit(e)
		case o := <-outcomes:
			running--
			if errors.Is(o.err, ErrToolNotFound) {
				o.result = ErrorResult(o.err)
			} else if o.err != nil {
				failure = cmp.Or(failure, o.err)
				cancel()
				continue
			}
			results[o.index], out[o.index] = o.result, l.resultMessage(calls[o.index], o.result)
			l.emit(RunEvent{Kind: EventResult, Call: calls[o.index], Result: o.result})
		}
	}
	for i, result := range results {
		if result != nil {
			l.result.Calls = append(l.result.Calls, CallRecord{calls[i], result})
		}
	}
	return failure
}

// reporting returns a context whose progress goes to events, if anybody listens.
func (l *modelLoop) reporting(ctx context.Context, call ToolCall, events chan<- RunEvent) context.Context {
	if l.listen == nil {
		return ctx
	}
	return WithProgress(ctx, func(p Progress) {
		select {
		case events <- RunEvent{Kind: EventProgress, Call: call, Progress: p}:
		case <-ctx.Done():
		}
	})
}

// resultMessage returns what the model is shown of a result.
func (l *modelLoop) resultMessage(call ToolCall, result *Result) Message {
	if p := result.Pending(); p != nil {
		m := failedCall(call, noteUnanswered+p.Request.Message)
		m.Pending = p
		return m
	}
	m := Message{Role: RoleTool, CallID: call.ID, IsError: result.IsError()}
	m.Text = clipMiddle(result.Text(), cmp.Or(l.MaxResultBytes, defaultMaxResultBytes))
	room, left := maxImageBytes, 0
	for _, block := range result.Content() {
		switch image := Image(block.Data); {
		case block.Type != "image" && !strings.HasPrefix(block.MIMEType, "image/") || len(image) == 0:
		case len(image) > room || len(m.Images) == maxResultImages || image.check() != nil || image.tooLong():
			left++
		default:
			m.Images, room = append(m.Images, image), room-len(image)
		}
	}
	if left > 0 {
		m.Text += fmt.Sprintf("\n[Images not shown, for their size, number or format: %d]", left)
	}
	return m
}

// clipMiddle keeps limit bytes of text, from its start and from its end, which is
// where a command says why it failed.
func clipMiddle(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head := strings.ToValidUTF8(text[:limit-limit/4], "")
	tail := strings.ToValidUTF8(text[len(text)-limit/4:], "")
	return fmt.Sprintf("%s\n[%d of %d bytes are left out here. Ask for less at a time.]\n%s", head, len(text)-len(head)-len(tail), len(text), tail)
}

// An image that a provider refuses would fail every later turn of its conversation,
// so these are the limits of the strictest.
const (
	maxImageBytes   = (5 << 20) / 4 * 3 // 5 MiB in base64; also for those of one result together
	maxImageSide    = 8000
	maxResultImages = 20
)

func (image Image) check() error {
	kind := http.DetectContentType(image)
	if !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return fmt.Errorf("it is %s, not PNG, JPEG, GIF or WebP", kind)
	}
	return nil
}

// tooLong reports whether image is a PNG with a side past the limit, as a screenshot
// of a whole page can be in few bytes.
func (image Image) tooLong() bool {
	return len(image) >= 24 && string(image[12:16]) == "IHDR" &&
		max(binary.BigEndian.Uint32(image[16:]), binary.BigEndian.Uint32(image[20:])) > maxImageSide
}
