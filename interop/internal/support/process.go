package support

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"
)

var loopbackURL = regexp.MustCompile(`(http://127\.0\.0\.1:[1-9]\d*)\D`)

// Start runs cmd until the test ends. It returns the first URL of the form
// http://127.0.0.1:PORT that cmd prints, without a path. The output is logged if
// the test fails.
func Start(t testing.TB, cmd *exec.Cmd) (url string) {
	t.Helper()
	start(t, cmd, func(output []byte) bool {
		if m := loopbackURL.FindSubmatch(output); m != nil {
			url = string(m[1])
		}
		return url != ""
	})
	return url
}

// StartAt is [Start] for a program that can't pick its own port. It waits until
// addr, which comes from [FreeAddr], takes connections.
func StartAt(t testing.TB, cmd *exec.Cmd, addr string) (url string) {
	t.Helper()
	start(t, cmd, func([]byte) bool {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
	return "http://" + addr
}

// FreeAddr returns a loopback address that nothing listens on.
func FreeAddr(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

func start(t testing.TB, cmd *exec.Cmd, ready func(output []byte) bool) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	output := func() []byte {
		data, _ := os.ReadFile(log.Name())
		return data
	}
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(5*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		<-exited
		if t.Failed() {
			t.Logf("%s printed:\n%s", cmd, output())
		}
	})
	for deadline := time.After(time.Minute); !ready(output()); {
		select {
		case <-exited:
			t.Fatalf("%s ended before it listened: %v", cmd, cmd.ProcessState)
		case <-deadline:
			t.Fatalf("%s is not listening after a minute", cmd)
		case <-time.After(10 * time.Millisecond):
		}
	}
}
