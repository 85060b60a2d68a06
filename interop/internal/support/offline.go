package support

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Offline runs a test again in a network of its own, with an empty home and no environment but env, since
// browsers and assistants call their makers' hosts, and npx its registry. The test gets the command's path.
func Offline(t *testing.T, test func(t *testing.T, command string), env ...string) {
	if command := os.Getenv("OFFLINE_TOOLMUX"); command != "" {
		test(t, command)
		return
	}
	isolated := []string{"-rn", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	if output, err := exec.Command("unshare", append(isolated, "true")...).CombinedOutput(); err != nil {
		t.Skipf("this needs unshare, ip and user namespaces: %v: %s", err, output)
	}
	Node(t)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command("unshare", append(isolated, os.Args[0], "-test.v", "-test.timeout=10m", "-test.run="+only)...)
	cmd.Env = append(env, "OFFLINE_TOOLMUX="+Command(t), "PATH="+os.Getenv("PATH"), "HOME="+t.TempDir())
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		t.Fatal(err)
	}
}
