package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// hangupWindow is how far apart a terminal's end and its SIGHUP may come. Either can be the first.
const hangupWindow = 2 * time.Second

// untilTerminalCloses returns a context that ends when the process's terminal closes. SIGHUP
// alone does not tell, since it also asks for a reload. Nor does the loss of the terminal
// alone, since a job that was disowned or started by nohup is meant to run on.
//
// Call it before anything else listens for SIGHUP, which hides that nohup had it ignored.
func untilTerminalCloses(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if signal.Ignored(syscall.SIGHUP) || !hasTerminal() {
		return ctx, cancel
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		defer signal.Stop(hangups)
		var hungUp, lost time.Time
		for ticks := time.Tick(hangupWindow / 4); lost.IsZero() || time.Since(lost) < hangupWindow; {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				hungUp = time.Now()
			case <-ticks:
			}
			if lost.IsZero() && !hasTerminal() {
				lost = time.Now()
			}
			if !lost.IsZero() && lost.Sub(hungUp) < hangupWindow {
				cancel()
			}
		}
	}()
	return ctx, cancel
}

func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	if err == nil {
		terminal.Close()
	}
	return err == nil
}
