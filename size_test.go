//go:build !race

package toolmux_test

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
		t.Skip("links two programs")
	}
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", dir, "./testdata/size/sdk", "./testdata/size/toolmux").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	built, err := os.ReadDir(dir) // sdk, then toolmux
	if err != nil {
		t.Fatal(err)
	}
	info, err := buildinfo.ReadFile(filepath.Join(dir, built[1].Name()))
	if err != nil || len(info.Deps) == 0 {
		t.Fatalf("reading the program's modules: %v", err)
	}
	heavy := regexp.MustCompile(`grpc|protobuf|pgx|prometheus|cobra|fsnotify`)
	for _, dep := range info.Deps {
		if heavy.MatchString(dep.Path) {
			t.Errorf("a program with one native tool links %s", dep.Path)
		}
	}
	var sizes [2]float64
	for i := range sizes {
		stat, err := built[i].Info()
		if err != nil {
			t.Fatal(err)
		}
		sizes[i] = float64(stat.Size()) / 1e6
	}
	ratio := sizes[1] / sizes[0]
	if t.Logf("%.2f MB against the bare SDK's %.2f MB: %.2fx", sizes[1], sizes[0], ratio); ratio > 1.8 {
		t.Error("the limit is 1.8x")
	}
}
