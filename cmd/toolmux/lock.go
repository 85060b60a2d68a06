package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
)

func (a *app) lockCommand() *cobra.Command {
	var check bool
	cmd := a.command(&cobra.Command{
		Use:   "lock",
		Short: "Record the servers' tools, and show what has changed",
		Long: `Record the servers' tools in the lock file, and show what has changed.

With a lock file, tools are listed at once and a server starts at its first call.
A tool that is new or has changed is withheld until lock is run again.`,
		Args: noArgs,
	}, func(ctx context.Context, _ []string) error { return a.recordLock(ctx, check) })
	cmd.Flags().BoolVar(&check, "check", false, "write nothing, and exit with 1 if a tool has changed")
	return cmd
}

func (a *app) recordLock(ctx context.Context, check bool) error {
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	opts := a.options(config)
	stop := a.showProgress(&opts)
	lock, changes, statuses, err := toolmux.RecordLock(ctx, config.MCPServers, &opts.Load)
	stop()
	if err != nil {
		return err
	}
	if !check { // first, since a pager that quits ends this process
		if err := lock.Write(a.lock); err != nil {
			return err
		}
	}
	for _, change := range changes {
		a.showChange(change)
	}
	missing := a.reportTrouble(statuses)
	if !check {
		a.err.printf("%s recorded in %s\n", count(len(changes), "change"), oneLine(a.lock))
	}
	switch {
	case missing:
		return errors.New("not every server could be reached; those keep the record that they had")
	case check && len(changes) > 0:
		return fmt.Errorf("%s from %s", count(len(changes), "change"), a.lock)
	}
	return nil
}

// showChange prints a new tool whole, since its description is what a review is for.
func (a *app) showChange(c toolmux.LockChange) {
	name := a.out.paint(bold, oneLine(c.Server+"/"+c.Tool))
	if c.New == nil {
		a.out.printf("%s is gone\n", name)
		return
	}
	before, verb := "", "is new"
	if c.Old != nil {
		before, verb = string(c.Old)+"\n", "has changed"
	}
	a.out.printf("%s %s\n", name, verb)
	_, hunks, _ := strings.Cut(udiff.Unified("old", "new", before, string(c.New)+"\n"), "@@\n")
	for line := range strings.Lines(hunks) {
		st := map[byte]style{'+': green, '-': red, '@': dim}[line[0]]
		a.out.printf("  %s\n", a.out.paint(st, clean(strings.TrimSuffix(line, "\n"))))
	}
}
