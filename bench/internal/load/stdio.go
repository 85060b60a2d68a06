package load

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/toolmux/toolmux/bench/internal/work"
)

// A Pipe is a client of a server on stdio. Its callers may run side by side.
type Pipe struct {
	era     string
	to      io.Writer
	waiting sync.Map // a request's id to the channel for its reply
	ended   chan struct{}
}

// Open starts a client that reads until from ends. Writes to to must not interleave.
func Open(from *bufio.Reader, to io.Writer, era string) (*Pipe, error) {
	p := &Pipe{era: era, to: to, ended: make(chan struct{})}
	go p.read(from)
	if era == work.New {
		return p, nil
	}
	_, err := p.exchange(idMark, []byte(initialize))
	if err == nil {
		_, err = io.WriteString(to, initialized)
	}
	return p, err
}

// Caller returns a function that sends r and checks the reply.
func (p *Pipe) Caller(r Request) func() error { return r.caller(r.Body(p.era), p.exchange) }

func (p *Pipe) read(from *bufio.Reader) {
	defer close(p.ended)
	for {
		line, err := from.ReadBytes('\n')
		if err != nil {
			return
		}
		if reply, ok := p.waiting.LoadAndDelete(gjson.GetBytes(line, "id").Raw); ok {
			reply.(chan []byte) <- line
		}
	}
}

func (p *Pipe) exchange(id string, message []byte) ([]byte, error) {
	reply := make(chan []byte, 1)
	p.waiting.Store(id, reply)
	if _, err := p.to.Write(message); err != nil {
		return nil, err
	}
	select {
	case line := <-reply:
		return line, nil
	case <-p.ended:
		return nil, errors.New("the server closed its output")
	case <-time.After(patience):
		return nil, fmt.Errorf("no reply in %s", patience)
	}
}
