package proc

import "testing"

func TestBatchLine(t *testing.T) {
	for arg, want := range map[string]string{
		"@scope/pkg": `@scope/pkg`,
		"":           `""`,
		"a b&c|d^":   `"a b&c|d^"`,
		`x"&calc`:    `"x""&calc"`,
		`x\"y`:       `"x\\""y"`,
		`C:\dir\`:    `"C:\dir\\"`,
		"%PATH%":     `"%%cd:~,%PATH%%cd:~,%"`,
	} {
		want = `cmd.exe /d /e:on /v:off /s /c ""C:\Program Files\npx.cmd" ` + want + `"`
		if got, err := batchLine(`C:\Program Files\npx.cmd`, []string{arg}); got != want || err != nil {
			t.Errorf("%q: got %s, %v; want %s", arg, got, err, want)
		}
	}
	if _, err := batchLine("npx.cmd", []string{"a\nb"}); err == nil {
		t.Error("a line break was accepted")
	}
	for path, want := range map[string]bool{"npx.CMD": true, "a.bat. ": true, "node.exe": false} {
		if isBatch(path) != want {
			t.Errorf("isBatch(%q) = %v", path, !want)
		}
	}
}
