package auditlog

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestLogFollowsItsPathAndKeepsWhatItCannotWrite(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file can't be moved")
	}
	dir := filepath.Join(t.TempDir(), "logs")
	path := filepath.Join(dir, "audit")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	text := func(path string) string { return string(check.Must(os.ReadFile(path))(t)) }
	must(os.Mkdir(dir, 0o700))
	must(os.WriteFile(path, []byte("old\n"), 0o644))
	log := check.Must(Open(path))(t)
	check.Same(t, check.Must(os.Stat(path))(t).Mode(), "-rw-------")
	must(log.Write([]byte("1\n")))

	must(os.Rename(path, path+".1"))
	must(log.Ready())
	must(log.Write([]byte("2\n")))
	check.Same(t, text(path+".1")+"|"+text(path), "old\n1\n|2\n")

	must(os.Truncate(path, 0)) // as copytruncate does
	must(log.Write([]byte("3\n")))
	check.Same(t, text(path), "3\n")

	must(os.RemoveAll(dir))
	check.Holds(t, log.Ready(), "no such file")
	check.Holds(t, log.Write([]byte("4\n")), "no such file")
	must(os.Mkdir(dir, 0o700))
	must(log.Ready())
	must(log.Close())
	must(log.Write([]byte("5\n")))
	check.Same(t, text(path), "4\n5\n")
}

func TestAFullDeviceIsNeverReady(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("there is no /dev/full")
	}
	log := check.Must(Open("/dev/full"))(t)
	defer log.Close()
	check.Holds(t, log.Ready(), "no space left")
	check.Holds(t, log.Write([]byte("1\n")), "no space left")
	check.Holds(t, log.Ready(), "no space left")
}

func TestALineStaysOneLine(t *testing.T) {
	line := Start(nil, time.Unix(0, 0)).Text("a", "x\n\"\xff").Text("long", strings.Repeat("é", 600)).
		JSON("b", []byte("{\n \"n\": 1.0\n}"), 20).JSON("c", []byte(`{"text":"too long"}`), 10).JSON("d", []byte("{\n"), 10).End()
	check.Equal(t, json.Valid(line), true)
	check.Equal(t, strings.Count(string(line), "\n"), 1)
	check.Holds(t, string(line), `{"time":"1970-01-01T00:00:00.000Z"`, `é…"`, `"b":{"n":1.0},"c":"{\"text\":\"t…","cBytes":19,"d":"{\n","dBytes":2}`)
}
