// Package support installs, builds and starts the programs that the tests need.
// Test packages that run at the same time may all use it.
package support

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Dir returns the interop module's folder.
func Dir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..")
}

// Node returns the path of node, version 22 or later, once the packages in
// package.json are installed. A script anywhere under [Dir] can import them.
func Node(t testing.TB) string {
	t.Helper()
	node, err := install()
	if err != nil {
		t.Fatal(err)
	}
	return node
}

// Script returns the script behind an npm package's command, such as
// "mcp-server-everything". Run it with [Node].
func Script(t testing.TB, command string) string {
	t.Helper()
	Node(t)
	script, err := filepath.EvalSymlinks(filepath.Join(Dir(), "node_modules", ".bin", command))
	if err != nil {
		t.Fatal(err)
	}
	return script
}

var install = sync.OnceValues(func() (string, error) {
	node, err := findNode()
	if err != nil {
		return "", err
	}
	return node, exclusively("npm", func() error {
		wanted, err := os.ReadFile(filepath.Join(Dir(), "package.json"))
		if err != nil {
			return err
		}
		stamp := filepath.Join(Dir(), "node_modules", ".installed.json")
		if installed, _ := os.ReadFile(stamp); bytes.Equal(installed, wanted) {
			return nil
		}
		if err := run(Dir(), "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"); err != nil {
			return err
		}
		return os.WriteFile(stamp, wanted, 0o644)
	})
})

func findNode() (string, error) {
	const need = "these tests need Node 22 or later on PATH"
	node, err := exec.LookPath("node")
	if err != nil {
		return "", fmt.Errorf("%s: %w", need, err)
	}
	version, err := exec.Command(node, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s: %s: %w", need, node, err)
	}
	var major int
	if _, err := fmt.Sscanf(string(version), "v%d", &major); err != nil || major < 22 {
		return "", fmt.Errorf("%s: %s is %s", need, node, bytes.TrimSpace(version))
	}
	return node, nil
}

// Command builds the toolmux command and returns its path. Where it inherits the
// test's environment, it caches no lists, so that no run depends on an earlier one.
func Command(t testing.TB) string {
	t.Helper()
	os.Setenv("TOOLMUX_CACHE_DIR", "")
	return build(t, filepath.Dir(Dir()), "./cmd/toolmux")
}

// Build builds a main package of the interop module or of one that it requires,
// and returns the program's path. The package's last element names the program.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	return build(t, Dir(), pkg)
}

func build(t testing.TB, module, pkg string) string {
	t.Helper()
	name := filepath.Base(pkg)
	program := filepath.Join(Dir(), ".bin", name)
	if err := exclusively(name, func() error { return run(module, "go", "build", "-buildvcs=false", "-o", program, pkg) }); err != nil {
		t.Fatal(err)
	}
	return program
}

// exclusively runs f while no other process holds the lock of that name.
func exclusively(name string, f func() error) error {
	dir := filepath.Join(Dir(), ".bin")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, name+".lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	return f()
}

func run(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
