//go:build unix

package proc

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
)

// needsSandbox ends the test where there is no sandbox, once it has seen that nothing starts there.
func needsSandbox(t *testing.T) {
	t.Helper()
	if reason := new(Sandbox).Check(); reason != nil {
		spec := shell("true")
		spec.Sandbox = &Sandbox{}
		_, err := Start(spec)
		check.Holds(t, err, reason.Error())
		t.Skip(reason)
	}
}

// outputOf returns what a process prints, or why it did not start.
func outputOf(spec Spec) string {
	p, err := Start(spec)
	if err != nil {
		return err.Error()
	}
	defer p.Stdout.Close()
	out, _ := io.ReadAll(p.Stdout)
	<-p.Done()
	return strings.TrimSpace(string(out))
}

// folderWith returns a folder in which each of the files is a script that prints "ran".
func folderWith(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for _, name := range files {
		path := filepath.Join(dir, name)
		check.Same(t, os.MkdirAll(filepath.Dir(path), 0o755), "<nil>")
		check.Same(t, os.WriteFile(path, []byte("#!/bin/sh\necho ran\n"), 0o755), "<nil>")
	}
	return dir
}

func TestSandboxConfinesFiles(t *testing.T) {
	needsSandbox(t)
	dir := folderWith(t, "docs/a", "out/a", "secret/a", "one", "kit/bin/tool", "kit/lib/a", "kit/credentials")
	// An earlier run has left a link where a folder on the PATH would have its libraries.
	check.Same(t, os.Symlink("../secret", dir+"/out/lib"), "<nil>")
	for script, allowed := range map[string]bool{
		"cat docs/a one": true,
		"echo >out/b; mkdir out/c; ln out/b out/c":                  true,
		"echo >$HOME/a; mktemp; echo >/dev/null; echo >/dev/stderr": true,
		"tool; cat kit/lib/a":                                       true,
		"cat kit/credentials":                                       false,
		"cat secret/a":                                              false,
		"cat out/lib/a":                                             false,
		"ls .":                                                      false,
		"echo >docs/a":                                              false,
		"echo >one":                                                 false,
		"echo >new":                                                 false,
		"rm secret/a":                                               false,
		"ln secret/a out/linked":                                    false,
		"cat /proc/$PPID/environ":                                   false,
	} {
		spec := shell("exec 2>/dev/null; (set -e; " + script + ") >/dev/null; echo $?")
		spec.Dir, spec.Env = dir, append(spec.Env, "PATH="+dir+"/kit/bin:"+dir+"/out/bin:/usr/bin:/bin")
		spec.Sandbox = &Sandbox{Read: []string{dir + "/docs", dir + "/one"}, Write: []string{dir + "/out"}, Optional: []string{dir + "/gone"}}
		if status := outputOf(spec); (status == "0") != allowed || len(status) > 3 {
			t.Errorf("%s: ended with %q", script, status)
		}
	}
	check.Must(os.ReadFile(dir + "/secret/a"))(t) // the host keeps its rights
	check.Same(t, outputOf(Spec{Command: dir + "/secret/a", Sandbox: &Sandbox{}}), "ran")
}

func TestSandboxRefusesWhatItCannotEnforce(t *testing.T) {
	needsSandbox(t)
	dir := folderWith(t, "out/.git/config", "secret/a")
	out := []string{dir + "/out"}
	for want, sandbox := range map[string]*Sandbox{
		"ran":                       {Write: out, DenyRead: []string{dir + "/secret"}, DenyWrite: []string{"/etc"}},
		"no such file or directory": {Read: []string{dir + "/gone"}},
		"may be written":            {Write: out, DenyWrite: []string{dir + "/out/.git"}},
		`while "/etc" may be read`:  {DenyRead: []string{"/etc/hosts"}},
	} {
		spec := shell("echo ran")
		spec.Sandbox = sandbox
		check.Holds(t, outputOf(spec), want)
	}
}

func TestSandboxClosesTheNetwork(t *testing.T) {
	needsSandbox(t)
	tcp, udp := check.Must(net.Listen("tcp", "127.0.0.1:0"))(t), check.Must(net.ListenPacket("udp", "127.0.0.1:0"))(t)
	defer tcp.Close()
	defer udp.Close()
	for _, address := range []net.Addr{tcp.Addr(), udp.LocalAddr()} {
		for closed, want := range map[bool]string{false: "<nil>", true: "permission denied"} {
			env := []string{"PROC_TEST_DIAL=" + address.Network() + " " + address.String(), "GORACE=atexit_sleep_ms=0"}
			check.Holds(t, outputOf(Spec{Command: os.Args[0], Env: env, Sandbox: &Sandbox{NoNetwork: closed}}), want)
		}
	}
	check.Must(net.Dial("tcp", tcp.Addr().String()))(t).Close() // the host keeps its rights
}

func TestPrivateFoldersEndWithTheProcess(t *testing.T) {
	needsSandbox(t)
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "/host")
	const script = `mkdir -p ~/cache/module; chmod 500 ~/cache; echo $HOME$XDG_CACHE_HOME; sleep 60`
	noneLeft := func() bool { return len(check.Must(os.ReadDir(os.TempDir()))(t)) == 0 }
	homeOf := func(out io.Reader) (home string) {
		check.Must(fmt.Fscanln(out, &home))(t)
		check.Must(os.Stat(home + "/cache/module"))(t)
		return home
	}
	spec := shell(script)
	spec.Sandbox = &Sandbox{}
	p := mustStart(t, spec)
	spec.Args = []string{"-c", "ls " + homeOf(p.Stdout)}
	check.Holds(t, outputOf(spec), "Permission denied")
	p.Stop(0)
	spec.Args = []string{"\x00"}
	check.Holds(t, outputOf(spec), "invalid argument")
	check.Equal(t, noneLeft(), true)

	host := exec.Command(os.Args[0])
	host.Env = append(os.Environ(), "PROC_TEST_HOST="+script, "PROC_TEST_SANDBOX=1")
	out := check.Must(host.StdoutPipe())(t)
	check.Same(t, host.Start(), "<nil>")
	homeOf(out)
	_ = host.Process.Kill()
	_ = host.Wait()
	check.Eventually(t, noneLeft)

	spec.Args, spec.Env = []string{"-c", "echo $HOME"}, append(spec.Env, "HOME=/chosen")
	check.Same(t, outputOf(spec), "/chosen")
}

func BenchmarkSandbox(b *testing.B) {
	for name, sandbox := range map[string]*Sandbox{"off": nil, "on": {NoNetwork: true}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if out := outputOf(Spec{Command: "true", Env: Environ(false, nil, nil), Sandbox: sandbox}); out != "" {
					b.Fatal(out)
				}
			}
		})
	}
}
