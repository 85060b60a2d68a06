package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/httpx"
)

// A client's file often lists the gateway beside the servers that the gateway is to
// load from it. To follow that entry would start processes, or list tools, without end.

var errSelf = errors.New("this server is the gateway itself, on the same config, so it is left out")

// parentsVariable holds the id of each config that has led to this process.
const parentsVariable = "TOOLMUX_PARENTS"

func (a *app) configID() string {
	hash := sha256.New()
	for _, path := range a.configs {
		path, _ = filepath.Abs(path)
		target, _ := filepath.EvalSymlinks(path)
		fmt.Fprintln(hash, cmp.Or(target, path))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

// markChildren lets a gateway know its parents, through any wrapper script.
func (a *app) markChildren(config *toolmux.Config) {
	parents := strings.TrimSpace(os.Getenv(parentsVariable) + " " + a.configID())
	for name, server := range config.MCPServers {
		if server.Command != "" {
			env := map[string]string{}
			maps.Copy(env, server.Env)
			env[parentsVariable], server.Env = parents, env
			config.MCPServers[name] = server
		}
	}
}

func (a *app) startedBySelf() bool {
	return slices.Contains(strings.Fields(os.Getenv(parentsVariable)), a.configID())
}

// leaveOutSelf disables the servers whose URL is the address that g listens on.
func (g *gateway) leaveOutSelf(config *toolmux.Config) {
	host, port, _ := net.SplitHostPort(g.addr)
	local := []string{"localhost", "127.0.0.1", "::1"}
	own := []string{host}
	switch {
	case host == "" || net.ParseIP(host).IsUnspecified():
		own = slices.Concat(own, local, g.opts.AllowedHosts)
	case host == "localhost":
		own = local[:2]
	case slices.Contains(local, host):
		own = append(own, "localhost")
	default:
		own = append(own, g.opts.AllowedHosts...)
	}
	for name, server := range config.MCPServers {
		u, err := url.Parse(server.URL)
		if err != nil || server.URL == "" || server.Disabled {
			continue
		}
		if httpx.Port(u) == port && slices.Contains(own, strings.ToLower(u.Hostname())) {
			server.Disabled = true
			config.MCPServers[name] = server
			config.Warnings = append(config.Warnings, fmt.Sprintf("the server %q is this gateway itself, so it is left out", name))
		}
	}
}
