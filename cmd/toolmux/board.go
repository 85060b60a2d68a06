package main

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

const frameTime = 80 * time.Millisecond

// showProgress draws a line for each server of opts until stop is called.
func (a *app) showProgress(opts *toolmux.Options) (stop func()) {
	if a.err.columns == 0 || a.verbose {
		return func() {}
	}
	b := &board{screen: a.err, start: time.Now(), servers: map[string]boardLine{}}
	for name, server := range opts.Config.MCPServers {
		if !server.Disabled {
			b.servers[name] = boardLine{state: toolmux.StateConnecting}
		}
	}
	opts.Load.OnStatus = b.set
	stopDrawing := wait.Every(frameTime, func() { a.input.overlay(b.render()) })
	return func() {
		stopDrawing()
		a.input.overlay("")
	}
}

// A board is the state of each server during a load.
type board struct {
	screen *screen
	start  time.Time

	mu      sync.Mutex
	servers map[string]boardLine
}

type boardLine struct {
	state toolmux.ServerState
	took  time.Duration
}

func (b *board) set(server string, status toolmux.ServerStatus) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if status.State != toolmux.StateDisabled {
		b.servers[server] = boardLine{status.State, time.Since(b.start)}
	}
}

func (b *board) render() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	elapsed, spinner := time.Since(b.start), []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	var rows [][]cell
	for _, name := range slices.Sorted(maps.Keys(b.servers)) {
		line, mark := b.servers[name], "✗"
		switch st := styleOf(line.state); {
		case line.state == toolmux.StateConnecting:
			line.took, mark = elapsed, string(spinner[int(elapsed/frameTime)%len(spinner)])
		case st == green && len(b.servers) >= b.screen.rows: // the room goes to those that are waited for
			continue
		case st == green:
			mark = "✓"
		}
		st := styleOf(line.state)
		rows = append(rows, []cell{{mark, st}, {name, plain}, {string(line.state), st}, {fmt.Sprintf("%.1fs", line.took.Seconds()), dim}})
	}
	return b.screen.table(rows[:min(len(rows), b.screen.rows-1)], b.screen.columns-1)
}
