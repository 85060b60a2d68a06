//go:build !race

// Package size checks what a program that imports toolmux links.
package size

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

func TestSmallProgramStaysSmall(t *testing.T) {
	if testing.Short() {
		t.Skip("links a program")
	}
	program := filepath.Join(t.TempDir(), "program")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, "./testdata").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	info, err := buildinfo.ReadFile(program)
	if err != nil || len(info.Deps) == 0 {
		t.Fatalf("reading the program's modules: %v", err)
	}
	heavy := regexp.MustCompile(`grpc|protobuf|pgx|prometheus|cobra|fsnotify|opentelemetry`)
	for _, dep := range info.Deps {
		if heavy.MatchString(dep.Path) {
			t.Errorf("a program with one native tool links %s", dep.Path)
		}
	}
	stat, err := os.Stat(program)
	if err != nil {
		t.Fatal(err)
	}
	megabytes := float64(stat.Size()) / 1e6
	t.Logf("%.2f MB", megabytes)
	if megabytes > 26 {
		t.Error("the limit is 26 MB")
	}
}
