// This is the least that any gateway on net/http can do: it passes each request's bytes to
// the upstream and the reply's back, and checks nothing. It relies on the load's ids being unique.
package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/toolmux/toolmux/bench/internal/work"
)

// A sender passes a message on, and returns its reply.
type sender func(message []byte) ([]byte, error)

func main() { work.Main(run) }

func run(_ context.Context, s work.Settings) (err error) {
	send := overHTTP(s.URL)
	if s.Command != nil {
		send, err = overStdio(s.Command)
		if err != nil {
			return err
		}
	}
	return work.Serve(send, s.Certificate)
}

func (send sender) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	message, err := readAll(r.Body, r.ContentLength)
	if err == nil {
		message, err = send(message)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(message)))
	_, _ = w.Write(message)
}

func readAll(body io.Reader, size int64) ([]byte, error) {
	data := make([]byte, size)
	_, err := io.ReadFull(body, data)
	return data, err
}

func overHTTP(url string) sender {
	client := work.HTTPClient()
	return func(message []byte) ([]byte, error) {
		resp, err := client.Post(url, "application/json", bytes.NewReader(message))
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		return readAll(resp.Body, resp.ContentLength)
	}
}

func overStdio(command []string) (sender, error) {
	cmd := exec.Command(command[0], command[1:]...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	var waiting sync.Map // a request's id to the channel for its reply
	go func() {
		lines := bufio.NewScanner(out)
		lines.Buffer(make([]byte, 64<<10), 64<<20)
		for lines.Scan() {
			if reply, ok := waiting.LoadAndDelete(idOf(lines.Bytes())); ok {
				reply.(chan []byte) <- bytes.Clone(lines.Bytes())
			}
		}
	}()
	return func(message []byte) ([]byte, error) {
		id, reply := idOf(message), make(chan []byte, 1)
		waiting.Store(id, reply)
		_, err := in.Write(message)
		if err != nil || id == "" {
			return nil, err
		}
		return <-reply, nil
	}, nil
}

func idOf(message []byte) string { return gjson.GetBytes(message, "id").Raw }
