package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/httpx/bearer"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

func (a *app) lockCommand() *cobra.Command {
	var check, diff bool
	var as lockCaller
	cmd := a.command(&cobra.Command{
		Use:   "lock",
		Short: "Record the servers' tools, and show what has changed",
		Long: `Record the servers' tools in the lock file, and show what has changed.

With a lock file, tools are listed at once and a server starts at its first call.
A tool that is new or has changed is withheld until lock is run again.

A server whose settings differ by caller is listed as the caller that --caller names.
Its record then holds for every caller.`,
		Args: noArgs,
	}, func(ctx context.Context, _ []string) error { return a.recordLock(ctx, as, check, diff) })
	cmd.Flags().BoolVar(&check, "check", false, "write nothing, and exit with 1 if a tool has changed")
	cmd.Flags().BoolVar(&diff, "diff", false, "show the whole of each change, and not a summary")
	cmd.Flags().StringVar(&as.name, "caller", "", "list the servers that differ by caller as the caller of this `name`")
	cmd.Flags().StringArrayVar(&as.headers, "header", nil, "a `header` of that caller's requests, as \"Name: value\"; can repeat")
	return cmd
}

// A lockCaller is who the servers that differ by caller are listed for.
type lockCaller struct {
	name    string
	headers []string
}

// context returns the context that a request of the caller's would have.
func (c lockCaller) context(ctx context.Context, auth *toolmux.AuthConfig) (context.Context, error) {
	header := http.Header{}
	for _, line := range c.headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return nil, errors.New(`--header takes "Name: value"`)
		}
		header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	ctx = percaller.WithHeader(ctx, header)
	if c.name == "" {
		return ctx, nil
	}
	auth = cmp.Or(auth, &toolmux.AuthConfig{})
	configured, known := auth.Callers[c.name]
	if !known && (auth.OIDC == nil || !bearer.IsFrom(auth.OIDC.Issuer, c.name)) {
		return nil, fmt.Errorf("--caller: %q is not in auth.callers, nor is it ISSUER#SUBJECT for auth.oidc", c.name)
	}
	if configured.Token == "" { // a fixed token is the gateway's secret, and never goes to an issuer
		ctx = signin.WithSubjectToken(ctx, httpx.BearerToken(header))
	}
	return toolmux.WithCaller(ctx, toolmux.Caller{Name: c.name, Tools: []string{"*"}, Vars: configured.Vars}), nil
}

func reviewHint() string { return cmdline.Hint("lock --check --diff") }

func (a *app) recordLock(ctx context.Context, as lockCaller, check, diff bool) error {
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	ctx, err = as.context(ctx, config.Auth)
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
	case missing && as.name == "" && config.Auth != nil:
		return errors.New("not every server could be reached; those keep the record that they had. For one that differs by caller, add --caller NAME")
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
