package main

import (
	"fmt"
	"strings"

	"github.com/toolmux/toolmux/bench/internal/work"
)

const (
	mib = 1 << 20
	// largest is the most text that fits in a request.
	largest = 16*mib - 1000
	// crowd is how many callers there are, besides the second. The first of them is the greedy one.
	crowd = 50
)

// An overload is what the greedy caller does to the server "busy".
type overload struct {
	name, title string
	upstream    []string // flags
	remote      bool     // the server is reached over HTTP
	flood       func(*flood)
	want        string // in the tally
}

func imageOf(size int) []string { return []string{"-image", fmt.Sprint(size)} }

var loads = []overload{
	{name: "requests", title: "400 requests of 16 MiB at once", flood: largeRequests(1)},
	{name: "requests-crowd", title: "The same from 50 callers", remote: true, flood: largeRequests(crowd)},
	{name: "unread", title: "130 unread results of 60 MiB", upstream: imageOf(60 * mib), flood: unread(1), want: "dropped"},
	{name: "unread-http", title: "The same from an HTTP server", upstream: imageOf(60 * mib), remote: true, flood: unread(1), want: "dropped"},
	{name: "unread-crowd", title: "The same by 50 callers", upstream: imageOf(60 * mib), remote: true, flood: unread(crowd), want: "dropped"},
	{name: "abandoned", title: "420 abandoned calls of 16 MiB, one at a time", want: "420 sent", flood: func(f *flood) {
		session, args := f.session(0, "{}"), textOf(largest)
		for range 420 {
			f.abandon(f.call(0, session, "busy_stall", args))
		}
	}},
	{name: "a2a", title: "400 A2A messages of 16 MiB at once", want: "429", flood: tasks(400, largest)},
	{name: "lists", title: "10,000 tools for 50 callers with their own patterns", upstream: []string{"-tools", "10000"}, want: "100 answered", flood: func(f *flood) {
		f.atOnce(2*crowd, func(i int) { f.read(f.request(i/2, f.session(i/2, "{}"), "tools/list", []byte("{}"))) })
	}},
	{name: "results", title: "10 results of 60 MiB at once, all read", upstream: imageOf(60 * mib), remote: true, want: "10 answered", flood: func(f *flood) {
		f.atOnce(10, func(int) { f.read(f.call(0, "", "busy_image", textOf(0))) })
	}},

	{name: "request-size", title: "A request of over 16 MiB", want: "1 refused with 413", flood: func(f *flood) {
		r := f.call(0, "", "busy_echo", textOf(16*mib))
		r.Header.Set("Expect", "100-continue")
		f.read(r)
	}},
	{name: "result-size", title: "A result of over 64 MiB", upstream: imageOf(64 * mib), want: "1 too large", flood: func(f *flood) {
		f.read(f.call(0, "", "busy_image", textOf(0)))
	}},
	{name: "bytes", title: "65 stalled calls of 1 MiB", want: "1 refused with 429", flood: stalled(65, mib-1000, false)},
	{name: "calls", title: "2,001 stalled calls", want: "1 refused with 429", flood: stalled(2001, 0, false)},
	{name: "instances", title: "25 busy instances of one caller", want: "1 without an instance", flood: stalled(25, 0, true)},
	{name: "streams", title: "2,001 open streams", want: "2000 left unread, 1 refused with 429", flood: func(f *flood) {
		for range 2001 {
			f.leaveUnread(f.listen(f.session(0, "{}")))
		}
	}},
	{name: "sessions", title: "1,001 idle sessions, after one of another caller", want: "1 answered, 1 refused with 404", flood: func(f *flood) {
		others, first := f.session(1, "{}"), f.session(0, "{}")
		for range 1000 {
			f.session(0, "{}")
		}
		f.read(f.request(1, others, "ping", []byte("{}")))
		f.read(f.request(0, first, "ping", []byte("{}")))
	}},
	{name: "tasks", title: "751 running A2A tasks of one caller", want: "750 answered, 1 over the limit of tasks", flood: tasks(751, 1)},
}

func textOf(size int) []byte { return []byte(`{"text":"` + strings.Repeat("x", size) + `"}`) }

func largeRequests(callers int) func(*flood) {
	return func(f *flood) {
		args := textOf(largest)
		f.atOnce(400, func(i int) { f.read(f.call(i%callers, "", "busy_echo", args)) })
	}
}

func unread(callers int) func(*flood) {
	return func(f *flood) {
		f.atOnce(130, func(i int) { f.leaveUnread(f.call(i%callers, "", "busy_image", textOf(0))) })
	}
}

// stalled makes calls that are never answered, until one of them is refused.
func stalled(calls, size int, ownInstances bool) func(*flood) {
	return func(f *flood) {
		args, answered := textOf(size), make(chan struct{}, calls)
		for range calls {
			go func() {
				session := ""
				if ownInstances {
					session = f.session(0, `{"elicitation":{}}`)
				}
				f.read(f.call(0, session, "busy_stall", args))
				answered <- struct{}{}
			}()
		}
		<-answered
	}
}

func tasks(count, size int) func(*flood) {
	return func(f *flood) {
		part := textOf(size)
		f.atOnce(count, func(int) {
			r := f.request(0, "", "SendMessage", []byte(`{"configuration":{"returnImmediately":true},"message":{"messageId":"m","role":"ROLE_USER","parts":[`), part, []byte("]}}"))
			r.URL.Path = "/"
			r.Header.Set("A2A-Version", "1.0")
			f.read(r)
		})
	}
}

const newEraMeta = `,"_meta":{"io.modelcontextprotocol/protocolVersion":"` + work.New + `","io.modelcontextprotocol/clientCapabilities":{}}`
