package support

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Config writes config as JSON to a temporary file and returns the file's path.
func Config(t testing.TB, config any) string {
	t.Helper()
	data, err := json.Marshal(config)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Gateway runs `toolmux serve` on a config file until the test ends, and returns
// its URL, without a path.
func Gateway(t testing.TB, configFile string) string {
	t.Helper()
	addr := FreeAddr(t)
	return StartAt(t, exec.Command(Command(t), "serve", "--config", configFile, "--addr", addr), addr)
}
