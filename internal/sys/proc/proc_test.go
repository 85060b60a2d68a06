//go:build unix

package proc

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// With PROC_TEST_HOST set, the test binary is a host that runs that script. With
// PROC_TEST_DIAL, it writes to that address.
func TestMain(m *testing.M) {
	if script := os.Getenv("PROC_TEST_HOST"); script != "" {
		spec := shell(script)
		if os.Getenv("PROC_TEST_SANDBOX") != "" {
			spec.Sandbox = &Sandbox{}
		}
		p, err := Start(spec)
		if err != nil {
			panic(err)
		}
		fmt.Fprintln(p.Stdin)
		_, _ = io.Copy(os.Stdout, p.Stdout)
		return
	}
	if network, address, ok := strings.Cut(os.Getenv("PROC_TEST_DIAL"), " "); ok {
		conn, err := net.Dial(network, address)
		if err == nil {
			_, err = fmt.Fprintln(conn)
		}
		fmt.Println(err)
		return
	}
	os.Exit(m.Run())
}

func shell(script string) Spec {
	return Spec{Command: "sh", Args: []string{"-c", script}, Env: Environ(false, nil, nil)}
}

func mustStart(t testing.TB, spec Spec) *Process {
	t.Helper()
	p, err := Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Stop(0); p.Stdout.Close() })
	return p
}

// stubborn is a grandchild that ignores SIGTERM, prints its id and holds the pipes.
const stubborn = `sh -c 'trap "" TERM; echo $$; exec sleep 60'`

// trees gives scripts that start a grandchild after a line of input, and end after another.
func trees() map[string]string {
	starts := map[string]string{"grandchild": stubborn + " &", "orphan": "(" + stubborn + " &);"}
	if runtime.GOOS == "linux" {
		starts["new group"] = "timeout 60 " + stubborn + " &"
		starts["daemon"] = "(env -i setsid " + stubborn + " &);"
	}
	for name, start := range starts {
		starts[name] = "read _; " + start + " read _"
	}
	return starts
}

func readPID(t *testing.T, r io.Reader) (pid int) {
	t.Helper()
	if _, err := fmt.Fscanln(r, &pid); err != nil {
		t.Fatal(err)
	}
	return pid
}

func waitGone(t *testing.T, pid int) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		state, err := exec.Command("ps", "-o", "stat=", "-p", fmt.Sprint(pid)).Output()
		if errors.Is(err, exec.ErrNotFound) {
			t.Skip(err)
		}
		state = bytes.TrimSpace(state)
		if len(state) == 0 || state[0] == 'Z' {
			return
		}
	}
	t.Errorf("process %d is still running", pid)
}

func TestTreeEnds(t *testing.T) {
	for name, script := range trees() {
		t.Run(name+"/child exits", func(t *testing.T) {
			spec := shell(script)
			spec.Stderr = io.Discard
			p := mustStart(t, spec)
			fmt.Fprintln(p.Stdin)
			pid := readPID(t, p.Stdout)
			fmt.Fprintln(p.Stdin)
			<-p.Done()
			waitGone(t, pid)
		})
		t.Run(name+"/stop", func(t *testing.T) {
			p := mustStart(t, shell("trap '' TERM; "+script+"; sleep 60"))
			watcher := p.tree.group
			fmt.Fprintln(p.Stdin)
			pid := readPID(t, p.Stdout)
			p.Stop(20 * time.Millisecond)
			waitGone(t, pid)
			waitGone(t, watcher)
		})
		t.Run(name+"/host killed", func(t *testing.T) {
			host := exec.Command(os.Args[0])
			host.Env = append(os.Environ(), "PROC_TEST_HOST="+script+"; sleep 60")
			out, _ := host.StdoutPipe()
			if err := host.Start(); err != nil {
				t.Fatal(err)
			}
			pid := readPID(t, out)
			_ = host.Process.Kill()
			_ = host.Wait()
			waitGone(t, pid)
		})
		t.Run(name+"/host in a tree", func(t *testing.T) {
			p := mustStart(t, Spec{Command: os.Args[0], Env: Environ(false, nil, map[string]string{"PROC_TEST_HOST": script + "; sleep 60"})})
			pid := readPID(t, p.Stdout)
			p.Stop(0)
			waitGone(t, pid)
		})
	}
}

func TestStopSparesOtherTrees(t *testing.T) {
	other := mustStart(t, shell("read x; echo $x"))
	mustStart(t, shell("sleep 60")).Stop(0)
	fmt.Fprintln(other.Stdin, 7)
	if got := readPID(t, other.Stdout); got != 7 {
		t.Errorf("got %d", got)
	}
}

func TestStopIsGentleFirst(t *testing.T) {
	for script, grace := range map[string]time.Duration{
		"echo; read _; echo bye":                            time.Minute,
		"trap 'echo bye; exit' TERM; echo; sleep 60 & wait": 2 * time.Second,
	} {
		p := mustStart(t, shell(script))
		out := bufio.NewReader(p.Stdout)
		_, _ = out.ReadByte()
		p.Stop(grace)
		if rest, _ := io.ReadAll(out); string(rest) != "bye\n" {
			t.Errorf("%s: printed %q", script, rest)
		}
	}
}

func TestOutputAndStatus(t *testing.T) {
	var stderr bytes.Buffer
	spec := shell("echo out; echo err >&2; exit 3")
	spec.Stderr = &stderr
	p := mustStart(t, spec)
	out, _ := io.ReadAll(p.Stdout)
	<-p.Done()
	exit, ok := errors.AsType[*exec.ExitError](p.Err())
	if string(out) != "out\n" || stderr.String() != "err\n" || !ok || exit.ExitCode() != 3 {
		t.Errorf("stdout %q, stderr %q, %v", out, &stderr, p.Err())
	}
}

func TestLookup(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"hello": 0o755, "data": 0o644} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho hello"), mode); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		spec Spec
		want string
	}{
		{Spec{Command: "hello", Env: []string{"PATH=/nowhere", "PATH=" + dir}}, "hello\n"},
		{Spec{Command: "./hello", Dir: dir}, "hello\n"},
		{Spec{Command: "hello", Dir: dir, Env: []string{"PATH=:"}}, `command "hello" not found in PATH`},
		{Spec{Command: "./data", Dir: dir}, `command "./data": permission denied`},
		{Spec{Command: "./hello", Dir: dir, Args: []string{"\x00"}, Stderr: io.Discard}, "invalid argument"},
		{Spec{Command: "/bin/sh", Dir: filepath.Join(dir, "gone")}, "is not a folder that exists"},
	} {
		p, err := Start(c.spec)
		got := fmt.Sprint(err)
		if err == nil {
			out, _ := io.ReadAll(p.Stdout)
			got = string(out)
			p.Stdout.Close()
			<-p.Done()
		}
		if !strings.HasSuffix(got, c.want) {
			t.Errorf("%+v: got %q, want %q", c.spec, got, c.want)
		}
	}
}

func TestChildGetsItsEnvironment(t *testing.T) {
	for _, entry := range []string{"PLAIN=a 'b' $c", "odd.name=1"} {
		if got := outputOf(Spec{Command: "/usr/bin/env", Env: []string{entry}}); !slices.Contains(strings.Split(got, "\n"), entry) {
			t.Errorf("given %q, it has %q", entry, got)
		}
	}
}

func TestEnviron(t *testing.T) {
	for _, name := range []string{"SECRET", "NAMED", "https_proxy", "LC_TIME", "HOME"} {
		t.Setenv(name, "host")
	}
	env := Environ(false, []string{"NAMED"}, map[string]string{"HOME": "own"})
	for entry, want := range map[string]bool{
		"SECRET=host": false, "NAMED=host": true, "https_proxy=host": true, "LC_TIME=host": true, "HOME=own": true, "HOME=host": false,
	} {
		if slices.Contains(env, entry) != want {
			t.Errorf("has %s: %v", entry, !want)
		}
	}
	if !slices.Contains(Environ(true, nil, nil), "SECRET=host") {
		t.Error("all left a variable out")
	}
}

func BenchmarkStartAndStop(b *testing.B) {
	for _, n := range []int{1, 100} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				var started, stopped sync.WaitGroup
				started.Add(n)
				for range n {
					stopped.Go(func() {
						p, err := Start(Spec{Command: "cat", Env: Environ(false, nil, nil), Stderr: io.Discard})
						started.Done()
						if err != nil {
							b.Error(err)
							return
						}
						started.Wait()
						p.Stop(time.Minute)
						p.Stdout.Close()
					})
				}
				stopped.Wait()
			}
		})
	}
}
