package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

func (a *app) statusCommand() *cobra.Command {
	var admin string
	cmd := a.withJSON(a.command(&cobra.Command{
		Use:   "status",
		Short: "Ask the running gateway how it is doing",
		Long: `Ask each gateway that you run on this machine how it is doing, or with --config, those on that config.

For another user's or another machine's, give its --admin address. A token goes in $TOOLMUX_TOKEN.`,
		Args:        noArgs,
		Annotations: map[string]string{needsNoConfig: "true"},
	}, func(ctx context.Context, _ []string) error { return a.status(ctx, admin) }))
	cmd.Flags().StringVar(&admin, "admin", "", "the gateway's admin `address` or URL")
	return cmd
}

func (a *app) status(ctx context.Context, admin string) error {
	reports, err := a.gatherReports(ctx, admin)
	if len(reports) == 0 {
		return cmp.Or(err, fmt.Errorf("no gateway is running; start one with %s", cmdline.Hint("serve")))
	}
	if a.json {
		return cmp.Or(a.out.json(map[string]any{"gateways": reports}), err)
	}
	for i, r := range reports {
		if i > 0 {
			a.out.printf("\n")
		}
		a.showReport(r)
	}
	return err
}

func (a *app) gatherReports(ctx context.Context, admin string) (reports []*report, err error) {
	if admin != "" {
		if !strings.Contains(admin, "://") {
			admin = "http://" + admin
		}
		r, err := fetchReport(ctx, http.DefaultTransport, admin, os.Getenv("TOOLMUX_TOKEN"))
		if err != nil {
			return nil, err
		}
		return []*report{r}, nil
	}
	id := ""
	if a.named {
		id = a.configID()
	}
	for _, path := range socketsOf(id) {
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return dialSocket(ctx, path) }
		r, failure := fetchReport(ctx, &http.Transport{DialContext: dial}, "http://toolmux", "")
		if op, _ := errors.AsType[*net.OpError](failure); failure == nil {
			reports = append(reports, r)
		} else if op == nil || op.Op != "dial" {
			err = fmt.Errorf("the gateway at %s does not answer: %w", path, failure)
		}
	}
	return reports, err
}

func fetchReport(ctx context.Context, transport http.RoundTripper, base, token string) (*report, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(base, "/")+"/status", nil)
	if err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Transport: transport, Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		return nil, fmt.Errorf(`%s answered %s; set TOOLMUX_TOKEN to the token of a caller whose tools include "*"`, base, response.Status)
	}
	r := &report{}
	if err := json.NewDecoder(io.LimitReader(response.Body, 64<<20)).Decode(r); err != nil || r.URL == "" {
		return nil, fmt.Errorf("%s answered %s, and not as a gateway's --admin address does", base, response.Status)
	}
	return r, nil
}

func (a *app) showReport(r *report) {
	about := fmt.Sprintf("process %d, up %s, %s, about %s tokens", r.PID, shortDuration(time.Since(r.Since)), count(r.Tools, "tool"), shortCount(r.Tokens))
	a.out.printf("%s  %s\n", a.out.paint(bold, oneLine(r.URL)), a.out.paint(dim, about))
	a.out.printf("config: %s\n", oneLine(strings.Join(r.Configs, ", ")))
	if r.Admin != "" {
		a.out.printf("page:   %s\n", oneLine(r.Admin))
	}
	if r.ReloadError != "" {
		a.out.printf("%s %s\n", a.out.paint(red, "the last edit was refused:"), indent(r.ReloadError))
	}
	show := func(rows [][]cell) {
		if len(rows) > 1 {
			a.out.printf("\n%s", a.out.table(rows, a.out.columns))
		}
	}
	servers := [][]cell{header("SERVER", "STATE", "TOOLS", "TOKENS", "INSTANCES")}
	for _, s := range r.Servers {
		servers = append(servers, []cell{{s.Name, bold}, {string(s.State), styleOf(s.State)}, {fmt.Sprint(s.Tools), plain}, {shortCount(s.Tokens), plain}, {fmt.Sprint(s.Instances), plain}})
	}
	show(servers)
	for _, s := range r.Servers {
		if trouble := cmp.Or(s.Error, s.Withheld); trouble != "" {
			a.out.printf("%s %s\n", a.out.paint(red, oneLine(s.Name)+":"), indent(trouble))
		}
	}
	clients := [][]cell{header("CLIENT", "CALLER", "PROTOCOL", "FOR")}
	for _, c := range r.Clients {
		clients = append(clients, []cell{{cmp.Or(c.Name, "-"), bold}, {c.Caller, plain}, {c.Version, plain}, {shortDuration(time.Since(c.Since)), plain}})
	}
	show(clients)
	failures := [][]cell{header("FAILED CALL", "CALLER", "AGO", "ERROR")}
	for _, c := range r.Failures {
		cause, _ := fit(oneLine(c.Error), 200)
		failures = append(failures, []cell{{c.Name, bold}, {c.Caller, plain}, {shortDuration(time.Since(c.Time)), plain}, {cause, red}})
	}
	show(failures)
}
