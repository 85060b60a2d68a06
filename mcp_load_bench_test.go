package toolmux_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// The server's own time is in these figures: profile them, or see bench/ for the gateway's share.
func BenchmarkMCPCall(b *testing.B) {
	for _, era := range []string{mcptest.Old, mcptest.New} {
		for _, size := range []int{10, 4 << 20} {
			for _, wire := range []string{"stdio", "http"} {
				b.Run(fmt.Sprintf("%s/%s/%d", era, wire, size), func(b *testing.B) {
					o := mcptest.Options{Era: era}
					config := loadStdio(o)
					if wire == "http" {
						config = toolmux.ServerConfig{URL: o.Serve(b)}
					}
					tk, args := loadKit(b, loadServers{"s": config}, toolmux.LoadOptions{}), json.RawMessage(fmt.Sprintf(`{"text":"x","count":%d}`, size))
					b.ReportAllocs()
					for b.Loop() {
						if result, err := tk.Execute(b.Context(), "s_echo", args); err != nil || result.IsError() {
							b.Fatal(result.Text(), err)
						}
					}
				})
			}
		}
	}
}

func BenchmarkLoadMCP(b *testing.B) {
	for _, size := range [][2]int{{10, 100}, {100, 100}, {1, 1000}, {1, 10_000}} {
		servers, url := loadServers{}, mcptest.Options{Only: []string{}, Many: size[1]}.Serve(b)
		for i := range size[0] {
			servers[fmt.Sprint("s", i)] = toolmux.ServerConfig{URL: url}
		}
		lock := filepath.Join(b.TempDir(), "toolmux.lock")
		lockRecord(b, servers, lock)
		for _, path := range []string{"", lock} {
			b.Run(fmt.Sprintf("servers=%d/tools=%d/locked=%v", size[0], size[1], path != ""), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					source, err := toolmux.LoadMCP(b.Context(), servers, &toolmux.LoadOptions{LockFile: path})
					if err != nil || len(source.Tools()) != size[0]*size[1] {
						b.Fatal(err, source.Status())
					}
					source.Close()
				}
			})
		}
	}
}
