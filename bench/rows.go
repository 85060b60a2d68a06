package main

import (
	"github.com/toolmux/toolmux/bench/internal/load"
	"github.com/toolmux/toolmux/bench/internal/work"
)

// The contestants. All but the floor are folders in programs/.
const (
	ours  = "toolmux"
	goSDK = "go-sdk"
	mcpGo = "mcp-go"
	relay = "relay"
	floor = "net/http"
)

var eras = map[string]string{"old": work.Old, "new": work.New}

// A row is one kind of work. Its upstream is on stdio and of the client's era, unless it says otherwise.
type row struct {
	name, title string
	mode        work.Mode
	request     func(prefix string) load.Request

	native    bool   // no upstream
	remote    string // the era of an upstream on HTTP
	remoteTLS bool   // that upstream is on HTTPS
	tls       bool   // the gateway serves HTTPS
	tools     int    // how many the upstream lists
	apart     bool   // toolmux gives each old-era client a process of its own, where the peers still have one
	large     bool   // gets a quarter of the callers
	guarded   bool   // toolmux is the command, with auth, a policy, metrics and its log

	// The least that the better peer's figure over ours should be. Memory may have no target.
	cpuTargets   targets
	memoryTarget float64
}

// targets has a target for each era of client.
type targets struct{ new, old float64 }

var (
	smallTargets = targets{2.4, 1.8}
	largeTargets = targets{25, 20}
)

func small(prefix string) load.Request { return load.Echo(prefix+"echo", work.SmallText) }

var rows = []row{
	{name: "native", title: "Small native call, validated", mode: work.HTTP, request: small, native: true, cpuTargets: targets{4, 2.4}, memoryTarget: 1},
	{name: "proxied", title: "Small call to a stdio server", mode: work.HTTP, request: small, cpuTargets: targets{3, 1.7}, memoryTarget: 1},
	{name: "apart", title: "The same, from clients that can be asked", mode: work.HTTP, request: small, apart: true, cpuTargets: targets{3, 1.7}},
	{name: "remote-old", title: "Small call to an old HTTP server", mode: work.HTTP, request: small, remote: work.Old, cpuTargets: smallTargets},
	{name: "remote-new", title: "Small call to a new HTTP server", mode: work.HTTP, request: small, remote: work.New, cpuTargets: smallTargets},
	{name: "remote-tls", title: "Small call to a new HTTPS server", mode: work.HTTP, request: small, remote: work.New, remoteTLS: true, cpuTargets: smallTargets},
	{name: "tls", title: "Small call to a stdio server, with TLS", mode: work.HTTP, request: small, tls: true, cpuTargets: smallTargets},
	{name: "stdio", title: "Small call, gateway on stdio", mode: work.Stdio, request: small, cpuTargets: smallTargets},
	{name: "execute", title: "Call from Go to a stdio server", mode: work.Execute, cpuTargets: smallTargets},
	{name: "guarded", title: "Small call with auth, policy, metrics", mode: work.HTTP, request: small, guarded: true, cpuTargets: targets{2, 2}},
	{name: "source", title: "256 KB of source each way", mode: work.HTTP, large: true, cpuTargets: largeTargets,
		request: func(prefix string) load.Request { return load.Echo(prefix+"echo", work.SourceText()) }},
	{name: "image", title: "4 MB image result", mode: work.HTTP, large: true, cpuTargets: largeTargets, memoryTarget: 2,
		request: func(prefix string) load.Request { return load.Image(prefix + "image") }},
	{name: "list", title: "List of 1,000 tools", mode: work.HTTP, tools: 1000, large: true, cpuTargets: targets{80, 80},
		request: func(string) load.Request { return load.List(1000) }},
}

func (r row) contestants() []string {
	switch {
	case r.mode != work.HTTP:
		return []string{ours, goSDK, mcpGo}
	case !r.native && !r.large:
		return []string{ours, goSDK, mcpGo, floor, relay}
	}
	return []string{ours, goSDK, mcpGo, floor}
}
