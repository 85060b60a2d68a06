package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/toolmux/toolmux/bench/internal/load"
	"github.com/toolmux/toolmux/bench/internal/process"
	"github.com/toolmux/toolmux/bench/internal/work"
)

// How many clients there are of each troublesome kind.
const (
	abandoners   = 4
	slowReaders  = 5
	nonReaders   = 5
	stalledCalls = 20
	instanced    = 5
)

// A crowd is the gateway's clients, apart from the watched one. Half are of each era.
type crowd struct {
	plan
	setup   setup
	gateway *process.Gateway

	dialed, calls, abandoned, unread, stalled, killed atomic.Int64
	instances, denied, tasks, reloads                 atomic.Int64
}

func echo(server string) load.Request { return load.Echo(server+"_echo", work.SmallText) }

// doomedCall calls a tool that gives no result.
func doomedCall(tool string) load.Request {
	return load.Request{Method: "tools/call", Tool: tool, Args: struct{}{}, Check: func(*load.Result, string) error {
		return errors.New("want an error")
	}}
}

func (c *crowd) start(ctx context.Context, group *errgroup.Group) {
	// each starts n clients that act at that interval, every time on a new connection.
	each := func(name string, n int, interval time.Duration, eras []string, act func(context.Context, *load.Conn) error) {
		for i := range n {
			group.Go(func() error {
				sleep(ctx, interval*time.Duration(i)/time.Duration(n))
				for ticks := time.Tick(interval); ctx.Err() == nil; wait(ctx, ticks) {
					if err := c.connected(ctx, eras[i%len(eras)], act); err != nil && ctx.Err() == nil {
						return fmt.Errorf("%s: %w", name, err)
					}
				}
				return nil
			})
		}
	}
	both, image := []string{work.New, work.Old}, load.Image("bulky_image")
	each("a regular client", c.connections, c.pace(5*time.Second), both, c.callRegularly)
	each("abandoning a session", abandoners, abandoners*time.Second/time.Duration(c.sessions), []string{work.Old}, c.abandon)
	each("a slow reader", slowReaders, c.pace(5*time.Second), both, c.readAtMost(image, 16<<10))
	each("a client that doesn't read", nonReaders, c.pace(5*time.Second), both, c.readAtMost(image, 0))
	each("a stalled call", stalledCalls, c.pace(time.Second), both, failing(doomedCall("slow_stall"), &c.stalled))
	each("killing an upstream", 1, c.pace(3*time.Second), both, c.kill)
	each("a client with a process of its own", instanced, c.pace(time.Second), []string{work.Old}, c.leaveInstance)
	each("a denied call", 2, c.pace(time.Second/5), both, failing(doomedCall("steady_crash"), &c.denied))
	each("a reload", 1, c.pace(2*time.Second), []string{work.New}, c.reload)
	group.Go(func() error { return c.runTasks(ctx) })
}

func (c *crowd) connected(ctx context.Context, era string, act func(context.Context, *load.Conn) error) error {
	conn, err := load.Dial(c.gateway.URL, era, token(int(c.dialed.Add(1))%callers))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return act(ctx, conn)
}

func (c *crowd) once(era string, request load.Request) error {
	return c.connected(context.Background(), era, func(_ context.Context, conn *load.Conn) error { return conn.Caller(request)() })
}

// callRegularly calls once a second for a minute or so. Every call must succeed.
func (c *crowd) callRegularly(ctx context.Context, conn *load.Conn) error {
	calls := []func() error{conn.Caller(echo("steady")), conn.Caller(echo("remote")), conn.Caller(echo("reloaded"))}
	for i := range 30 + rand.N(60) {
		if err := calls[i%len(calls)](); err != nil {
			return err
		}
		c.calls.Add(1)
		sleep(ctx, time.Second)
	}
	return nil
}

// leaveInstance leaves a session that has started a process.
func (c *crowd) leaveInstance(_ context.Context, conn *load.Conn) error {
	c.instances.Add(1)
	return conn.Caller(echo("own"))()
}

// reload changes the config, and waits until the gateway follows the new one.
func (c *crowd) reload(ctx context.Context, conn *load.Conn) error {
	generation := c.reloads.Add(1)
	if err := c.gateway.Reconfigure(c.setup.config(generation)); err != nil {
		return err
	}
	denied := conn.Caller(doomedCall("steady_crash"))
	return eventually(func() error {
		if err := denied(); ctx.Err() == nil && !strings.Contains(fmt.Sprint(err), denial(generation)) {
			return fmt.Errorf("the old rules hold: %w", err)
		}
		return nil
	})
}

// abandon leaves a session that has one with the remote server, every other time with its stream open.
func (c *crowd) abandon(_ context.Context, conn *load.Conn) error {
	err := conn.Caller(echo("remote"))()
	if err == nil && c.abandoned.Add(1)%2 == 0 {
		err = conn.Listen()
	}
	return err
}

// readAtMost sends request, reads that many bytes a second, and leaves before the reply's end.
func (c *crowd) readAtMost(request load.Request, perSecond int64) func(context.Context, *load.Conn) error {
	return func(ctx context.Context, conn *load.Conn) error {
		_ = conn.Conn.(*net.TCPConn).SetReadBuffer(4 << 10)
		if _, err := conn.Write(conn.Encode(request)); err != nil {
			return err
		}
		c.unread.Add(1)
		ctx, cancel := context.WithTimeout(ctx, c.pace(20*time.Second))
		defer cancel()
		for ctx.Err() == nil {
			_, _ = io.CopyN(io.Discard, conn, perSecond/10) // the gateway may hang up on such a client
			sleep(ctx, time.Second/10)
		}
		return nil
	}
}

// failing makes a call that must be answered with an error.
func failing(request load.Request, count *atomic.Int64) func(context.Context, *load.Conn) error {
	return func(_ context.Context, conn *load.Conn) error {
		if err := conn.Caller(request)(); !errors.Is(err, load.ErrRefused) {
			return err
		}
		count.Add(1)
		return nil
	}
}

// kill has the doomed upstream kill itself in a call, if it is back from the last time.
func (c *crowd) kill(ctx context.Context, conn *load.Conn) error {
	switch err := conn.Caller(echo("doomed"))(); {
	case errors.Is(err, load.ErrRefused):
		return nil
	case err != nil:
		return err
	}
	return failing(doomedCall("doomed_crash"), &c.killed)(ctx, conn)
}

// awaitRecovery waits until every upstream answers.
func (c *crowd) awaitRecovery() error {
	return eventually(func() (err error) {
		for _, server := range []string{"steady", "remote", "bulky", "slow", "doomed", "own", "reloaded"} {
			err = errors.Join(err, c.once(work.New, echo(server)))
		}
		return err
	})
}

func (c *crowd) tally() string {
	return fmt.Sprintf("%d calls checked, %d sessions abandoned, %d replies left unread, %d calls stalled, %d upstreams killed, "+
		"%d processes left behind, %d calls denied, %d tasks finished, %d reloads",
		c.calls.Load(), c.abandoned.Load(), c.unread.Load(), c.stalled.Load(), c.killed.Load(),
		c.instances.Load(), c.denied.Load(), c.tasks.Load(), c.reloads.Load())
}

func sleep(ctx context.Context, d time.Duration) { wait(ctx, time.After(d)) }

func wait(ctx context.Context, until <-chan time.Time) {
	select {
	case <-ctx.Done():
	case <-until:
	}
}

// eventually tries f for up to two minutes, which outlasts idle connections and backoff.
func eventually(f func() error) error {
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if err := f(); err == nil || time.Since(start) > 2*time.Minute {
			return err
		}
	}
}
