package process

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// Command names the toolmux command among the programs.
const Command = "command"

// Build builds programs, each a folder in programs/ or [Command], and returns the
// folder that holds them. Each user has its own, since their tests run side by
// side. With profile, toolmux and the command can take a CPU profile.
func Build(user string, profile bool, programs ...string) (string, error) {
	_, file, _, _ := runtime.Caller(0)
	bench := filepath.Join(file, "..", "..", "..")
	root, bin := filepath.Dir(bench), filepath.Join(bench, ".bin", user)
	flags := []string{"build", "-buildvcs=false"}
	if profile {
		bin = filepath.Join(bin, "profile")
		overlay := filepath.Join(bin, "overlay.json")
		data, _ := json.Marshal(map[string]map[string]string{"Replace": {
			filepath.Join(root, "cmd", "toolmux", "bench_profile.go"): filepath.Join(bench, "programs", "toolmux", "profile.go"),
		}})
		if err := cmp.Or(os.MkdirAll(bin, 0o755), os.WriteFile(overlay, data, 0o644)); err != nil {
			return "", err
		}
		flags = append(flags, "-tags=profile", "-overlay="+overlay)
	}
	for _, name := range programs {
		dir, pkg := bench, "./programs/"+name
		if name == Command {
			dir, pkg = root, "./cmd/toolmux"
		}
		cmd := exec.Command("go", append(flags, "-o", filepath.Join(bin, name), pkg)...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
		}
	}
	return bin, nil
}
