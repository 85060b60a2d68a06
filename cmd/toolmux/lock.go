package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

func (a *app) lockCommand() *cobra.Command {
	var check, diff bool
	cmd := a.command(&cobra.Command{
		Use:   "lock",
		Short: "Record the servers' tools, and show what has changed",
		Long: `Record the servers' tools in the lock file, and show what has changed.

With a lock file, tools are listed at once and a server starts at its first call.
A tool that is new or has changed is withheld until lock is run again.`,
		Args: noArgs,
	}, func(ctx context.Context, _ []string) error { return a.recordLock(ctx, check, diff) })
	cmd.Flags().BoolVar(&check, "check", false, "write nothing, and exit with 1 if a tool has changed")
	cmd.Flags().BoolVar(&diff, "diff", false, "show the whole of each change, and not a summary")
	return cmd
}

func reviewHint() string { return cmdline.Hint("lock --check --diff") }

func (a *app) recordLock(ctx context.Context, check, diff bool) error {
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	opts := a.options(config)
	opts.Load.Tokens, err = toolmux.OpenTokenStore(ctx, *config.Tokens)
	if err != nil {
		return err
	}
	defer opts.Load.Tokens.Close()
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
	if diff {
		for _, change := range changes {
			a.showChange(change)
		}
	} else {
		a.summarize(changes)
	}
	missing := a.reportTrouble(statuses)
	if !check {
		a.err.printf("%s recorded in %s\n", count(len(changes), "change"), oneLine(a.lock))
	}
	switch {
	case missing:
		return errors.New("not every server could be reached; those keep the record that they had")
	case check && len(changes) > 0 && !diff:
		return fmt.Errorf("%s from %s; read them with %s", count(len(changes), "change"), a.lock, reviewHint())
	case check && len(changes) > 0:
		return fmt.Errorf("%s from %s", count(len(changes), "change"), a.lock)
	}
	return nil
}

// summarize prints a line for each tool that has changed or gone, and one for each server's new tools.
func (a *app) summarize(changes []toolmux.LockChange) {
	fresh := map[string][]string{}
	for _, c := range changes {
		switch name := a.out.paint(bold, oneLine(c.Server+"/"+c.Tool)); {
		case c.Old == nil:
			fresh[c.Server] = append(fresh[c.Server], c.Tool)
		case c.New == nil:
			a.out.printf("%s is gone\n", name)
		default:
			a.out.printf("%s has changed: %s\n", name, oneLine(strings.Join(changedKeys(c), ", ")))
		}
	}
	for _, server := range slices.Sorted(maps.Keys(fresh)) {
		list, _ := fit(oneLine(strings.Join(fresh[server], ", ")), 100)
		a.out.printf("%s has %s: %s\n", a.out.paint(bold, oneLine(server)), count(len(fresh[server]), "new tool"), list)
	}
}

func changedKeys(c toolmux.LockChange) (keys []string) {
	before, _ := rawjson.ParseObject(c.Old)
	after, _ := rawjson.ParseObject(c.New)
	for _, m := range slices.Concat(before, after) {
		if !bytes.Equal(before.Get(m.Name), after.Get(m.Name)) && !slices.Contains(keys, m.Name) {
			keys = append(keys, m.Name)
		}
	}
	return keys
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
