package process

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// A Gateway is a running `toolmux serve`.
type Gateway struct {
	*Process
	URL string

	admin  string
	config string
}

// StartGateway runs the toolmux command in bin with --admin, and waits until it listens.
func StartGateway(env []string, bin string, config any) (*Gateway, error) {
	addrs, err := freeAddrs(2)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "bench-")
	if err != nil {
		return nil, err
	}
	g := &Gateway{URL: "http://" + addrs[0], admin: "http://" + addrs[1], config: filepath.Join(dir, "config.json")}
	data, _ := json.Marshal(config)
	err = os.WriteFile(g.config, data, 0o600)
	if err == nil {
		g.Process, err = Start(env, filepath.Join(bin, Command), "serve", "--config", g.config, "--addr", addrs[0], "--admin", addrs[1])
	}
	if err != nil {
		os.RemoveAll(dir)
		return nil, err
	}
	for _, addr := range addrs {
		if err := awaitListener(addr); err != nil {
			defer g.Stop()
			return nil, g.Explain(err)
		}
	}
	return g, nil
}

// Metrics returns the gateway's Prometheus metrics.
func (g *Gateway) Metrics() (string, error) {
	response, err := (&http.Client{Timeout: time.Minute}).Get(g.admin + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET /metrics: %s", response.Status)
	}
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

// Stop ends the gateway and waits for it.
func (g *Gateway) Stop() {
	g.Process.Stop()
	os.RemoveAll(filepath.Dir(g.config))
}

func freeAddrs(n int) (addrs []string, err error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}

func awaitListener(addr string) error {
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			return conn.Close()
		}
		if time.Since(start) > 20*time.Second {
			return err
		}
	}
}

// Reconfigure replaces the config file, which the gateway watches.
func (g *Gateway) Reconfigure(config any) error {
	data, _ := json.Marshal(config)
	if err := os.WriteFile(g.config+".next", data, 0o600); err != nil {
		return err
	}
	return os.Rename(g.config+".next", g.config)
}
