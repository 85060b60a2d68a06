// Overload runs `toolmux serve` on its default limits, and has one caller ask for far too much,
// or for just too much, while a second makes small calls. It fails if the gateway's peak memory
// passes 1 GiB, if a call of the second caller fails, or if a limit is not where it should be.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/bench/internal/load"
	"github.com/toolmux/toolmux/bench/internal/process"
	"github.com/toolmux/toolmux/bench/internal/work"
)

const memoryCap = 1 << 30

var niceness = flag.String("nice", "19", "the niceness of the greedy caller and its server; 0 has them compete with the gateway")

func main() {
	log.SetFlags(0)
	only := flag.String("loads", "", "run only these loads, separated by commas")
	target := flag.String("flood", "", "be the greedy caller of the gateway at this URL")
	flag.Parse()
	chosen := slices.DeleteFunc(slices.Clone(loads), func(l overload) bool {
		return *only != "" && !slices.Contains(strings.Split(*only, ","), l.name)
	})
	if len(chosen) == 0 {
		log.Fatalf("there is no load %q", *only)
	}
	if *target != "" {
		chosen[0].floodUntilStopped(*target)
		return
	}
	bin, err := process.Build("overload", false, process.Command, "upstream")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("| Load | Peak memory | Second caller's p99: quiet | under load | The greedy caller got |\n|---|---|---|---|---|")
	for _, l := range chosen {
		if failure := l.run(bin); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", l.name, failure))
		}
	}
	if err != nil {
		log.Fatal("FAIL: ", err)
	}
}

// remotely returns a command that yields the processor, as a program on another machine would.
func remotely(command ...string) []string {
	return append([]string{"nice", "-n", *niceness}, command...)
}

func start(command []string) (*process.Process, error) {
	return process.Start(nil, command[0], command[1:]...)
}

// run gives the load a gateway of its own.
func (l overload) run(bin string) error {
	upstream := filepath.Join(bin, "upstream")
	greedys := remotely(append([]string{upstream}, l.upstream...)...)
	remote, err := start(append(slices.Clip(greedys), "-http"))
	if err != nil {
		return err
	}
	defer remote.Stop()
	remoteURL, err := remote.URL()
	if err != nil {
		return err
	}
	model := httptest.NewServer(http.HandlerFunc(silentModel))
	defer model.Close()
	gateway, err := process.StartGateway(nil, bin, config(upstream, greedys, remoteURL, model.URL, l.remote))
	if err != nil {
		return err
	}
	defer gateway.Stop()
	return gateway.Explain(l.measure(gateway))
}

// silentModel never answers, so that a task keeps running.
func silentModel(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func config(upstream string, greedys []string, remoteURL, modelURL string, remote bool) any {
	type object = map[string]any
	callers := object{"second": object{"token": token("second"), "tools": []string{"calm/*"}}}
	for i := range crowd {
		callers[caller(i)] = object{"token": token(caller(i)), "tools": []string{"busy/*", fmt.Sprint("calm/own", i)}}
	}
	busy := object{"command": greedys}
	if remote {
		busy = object{"url": remoteURL + "/mcp"}
	}
	return object{
		"mcpServers": object{"calm": object{"command": []string{upstream}}, "busy": busy},
		"mcpServer":  object{}, "a2a": object{}, "auth": object{"callers": callers},
		"llm": object{"style": "openai", "baseUrl": modelURL, "model": "m", "apiKey": "none"},
	}
}

func (l overload) measure(gateway *process.Gateway) error {
	second, err := load.Dial(gateway.URL, work.Old, token("second"))
	if err != nil {
		return err
	}
	defer second.Close()
	call := second.Caller(load.Echo("calm_echo", work.SmallText))
	if _, err := p99Until(call, time.After(time.Second)); err != nil { // a warm-up
		return err
	}
	quiet, err := p99Until(call, time.After(3*time.Second))
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	greedy, err := start(remotely(self, "-loads", l.name, "-flood", gateway.URL))
	if err != nil {
		return err
	}
	defer greedy.Stop()
	tallied, over := make(chan string, 1), make(chan time.Time)
	go func() {
		defer close(over)
		tally, _ := greedy.Out.ReadString('\n')
		tallied <- strings.TrimSpace(tally)
	}()
	loaded, err := p99Until(call, over)
	if err != nil {
		return fmt.Errorf("the second caller: %w", err)
	}
	usage, err := gateway.Usage()
	if err != nil {
		return err
	}
	tally := <-tallied
	fmt.Printf("| %s | %d MiB | %s | %s (%.1fx) | %s |\n", l.title, usage.PeakMemory>>20, quiet, loaded, float64(loaded)/float64(quiet), tally)
	switch {
	case usage.PeakMemory > memoryCap:
		return errors.New("its peak memory is over 1 GiB")
	case tally == "" || !strings.Contains(tally, l.want) || strings.Contains(tally, unexpected):
		return greedy.Explain(fmt.Errorf("want %q, and nothing unexpected", l.want))
	}
	return nil
}

// p99Until calls with a pause of 2 ms until stop, and returns the 99th percentile of the times.
func p99Until(call func() error, stop <-chan time.Time) (time.Duration, error) {
	var times []time.Duration
	for {
		sent := time.Now()
		if err := call(); err != nil {
			return 0, err
		}
		times = append(times, time.Since(sent))
		select {
		case <-stop:
			slices.Sort(times)
			return times[len(times)*99/100].Round(10 * time.Microsecond), nil
		case <-time.After(2 * time.Millisecond):
		}
	}
}
