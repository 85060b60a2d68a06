// Soak runs `toolmux serve` on loopback under careless clients, failing upstreams
// and a changing config. It fails if a well-behaved client suffers, or if the gateway's
// memory, goroutines or files don't level off.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/toolmux/toolmux/bench/internal/process"
	"github.com/toolmux/toolmux/bench/internal/work"
)

// A plan bounds the soak.
type plan struct {
	duration    time.Duration
	connections int
	sessions    int           // how many are abandoned each second
	p99         time.Duration // the bound on the watched client's latency
}

func main() {
	log.SetFlags(0)
	var p plan
	flag.DurationVar(&p.duration, "duration", 10*time.Minute, "how long the load lasts")
	flag.IntVar(&p.connections, "connections", 1000, "clients that each call once a second")
	flag.IntVar(&p.sessions, "sessions", 100, "sessions to abandon each second; the gateway's cap must be reached in the first third")
	flag.DurationVar(&p.p99, "p99", 100*time.Millisecond, "the most that the watched client's 99th percentile may be")
	flag.Parse()
	if p.duration < time.Second || p.sessions < 1 {
		log.Fatal("-duration must be at least 1s, and -sessions at least 1")
	}
	record, err := p.run(os.Stdout)
	if err == nil {
		err = record.judge(os.Stdout, p.p99)
	}
	if err != nil {
		log.Fatal("FAIL: ", err)
	}
	fmt.Println("PASS")
}

func (p plan) run(out io.Writer) (*record, error) {
	bin, err := process.Build("soak", false, process.Command, "upstream")
	if err != nil {
		return nil, err
	}
	upstream := filepath.Join(bin, "upstream")
	remote, err := process.Start(nil, upstream, "-http")
	if err != nil {
		return nil, err
	}
	defer remote.Stop()
	remoteURL, err := remote.URL()
	if err != nil {
		return nil, err
	}
	model := httptest.NewServer(http.HandlerFunc(scriptedModel))
	defer model.Close()
	c := &crowd{plan: p, setup: setup{upstream, remoteURL, model.URL, p.pace(2 * time.Second), max(p.pace(10*time.Second), time.Second)}}
	gateway, err := process.StartGateway(nil, bin, c.setup.config(0))
	if err != nil {
		return nil, err
	}
	defer gateway.Stop()
	r := &record{}
	return r, gateway.Explain(p.load(c, gateway, r, out))
}

// pace returns d, or less in a soak too short to repeat d many times.
func (p plan) pace(d time.Duration) time.Duration { return min(d, p.duration/10) }

func (p plan) load(c *crowd, gateway *process.Gateway, r *record, out io.Writer) (err error) {
	c.gateway = gateway
	if err := c.once(work.New, echo("steady")); err != nil {
		return err
	}
	r.before, err = take(gateway)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	c.start(ctx, group)
	group.Go(func() error {
		defer cancel()
		return p.watch(ctx, gateway, r, out)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Fprintln(out, c.tally())
	return errors.Join(c.awaitRecovery(), r.awaitRest(gateway))
}
