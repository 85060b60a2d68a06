package server

import (
	"context"
	"sync"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
)

// A taskEncoder writes the tasks of one request, and encodes each message of their history once.
// A request's message is stored when its task starts and when it ends, and is then sent back.
type taskEncoder struct {
	messages sync.Map // the JSON of each *a2a.Message, which never changes once it is in a history
}

type encoderKey struct{}

// encoderFrom returns the encoder of the request of ctx, or a new one.
func encoderFrom(ctx context.Context) *taskEncoder {
	if e, ok := ctx.Value(encoderKey{}).(*taskEncoder); ok {
		return e
	}
	return &taskEncoder{}
}

// encode returns the pieces of a task's JSON in A2A 1.0, between two texts.
func (e *taskEncoder) encode(before string, t *a2a.Task, after string) (pieces [][]byte, err error) {
	rest := *t
	rest.History = nil
	head, err := protocol.Current.Marshal(&rest)
	if err != nil || len(t.History) == 0 {
		return [][]byte{[]byte(before), head, []byte(after)}, err
	}
	pieces = [][]byte{[]byte(before), head[:len(head)-len("}")]}
	separator := `,"history":[`
	for _, message := range t.History {
		data, ok := e.messages.Load(message)
		if !ok {
			data, err = protocol.Current.Marshal(message)
			if err != nil {
				return nil, err
			}
			e.messages.Store(message, data)
		}
		pieces, separator = append(pieces, []byte(separator), data.([]byte)), ","
	}
	return append(pieces, []byte("]}"+after)), nil
}
