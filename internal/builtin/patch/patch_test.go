package patch

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func update(text, hunks string) (string, error) {
	changes, err := Parse("*** Begin Patch\n*** Update File: f\n" + hunks + "\n*** End Patch\n")
	if err != nil {
		return "", err
	}
	return Apply(text, changes[0].Hunks)
}

func TestApply(t *testing.T) {
	const twins = "def a():\n  x\ndef b():\n  x\n"
	for _, c := range []struct{ name, text, hunks, want string }{
		{"plain", "a\nb\nc\n", "@@\n a\n-b\n+B\n c", "a\nB\nc\n"},
		{"no @@", "a\nb\n", "-a", "b\n"},
		{"line ends", "a\r\nb\r\nc\n", " a\n-b\n+B\n c", "a\r\nB\r\nc\n"},
		{"no last line end", "a\r\nb", " b\n+c", "a\r\nb\r\nc"},
		{"empty file", "", "+a", "a\n"},
		{"everything", "a", "-a", ""},
		{"trailing spaces", "a \nb\t\n", " a\n-b\n+B", "a \nB\n"},
		{"blank line with no mark", "a\n\nb\n", " a\n\n-b\n\n", "a\n\n"},
		{"anchor", twins, "@@ def b():\n-  x\n+  y", "def a():\n  x\ndef b():\n  y\n"},
		{"start of an anchor", twins, "@@ def a\n-  x", "def a():\ndef b():\n  x\n"},
		{"whole anchor first", "ab\nx\na\nx\n", "@@ a\n-x", "ab\nx\na\n"},
		{"two anchors", twins, "@@ def a():\n@@ def b():\n+  y", "def a():\n  x\ndef b():\n  y\n  x\n"},
		{"anchor as context", twins, "@@ def b():\n def b():\n-  x", "def a():\n  x\ndef b():\n"},
		{"unified header", "a\n", "@@ -1,1 +1,1 @@ main\n-a\n+b", "b\n"},
		{"both twins", twins, "@@\n-  x\n+  1\n@@\n-  x\n+  2", "def a():\n  1\ndef b():\n  2\n"},
		{"end of file", twins, "-  x\n*** End of File", "def a():\n  x\ndef b():\n"},
		{"one twin", twins, "-  x", "error: hunk 1 fits at line 2 and at line 4"},
		{"part of a line", "abc\n", "-b", "error: hunk 1: these lines are not in the file"},
		{"other indentation", "  a\n", "-a\n+b", "error: hunk 1: these lines"},
		{"out of order", "a\nb\n", "@@\n-b\n@@\n-a", "error: hunk 2: these lines"},
		{"not at the end", "a\nb\n", "-a\n*** End of File", "error: hunk 1: these lines"},
		{"no anchor", "a\n", "@@ z\n-a", `error: hunk 1: no line after the hunks before it is "z"`},
		{"no mark", "a\n", "-a\nb", `error: line 4 of the patch: "b" is not`},
		{"no hunk", "a\n", "@@", "error: line 4 of the patch"},
	} {
		got, err := update(c.text, c.hunks)
		if err != nil {
			got = "error: " + err.Error()
		}
		if got != c.want && (err == nil || !strings.HasPrefix(got, c.want) || !strings.HasPrefix(c.want, "error")) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, text := range []string{"", "*** Begin Patch", "*** Begin Patch\n*** End Patch", "*** Begin Patch\n*** Add File: a\n+cut short", "*** Begin Patch\n*** Delete File:\n*** End Patch"} {
		if changes, err := Parse(text); err == nil {
			t.Errorf("%q gave %v", text, changes)
		}
	}
}

// randomEdit returns a text of distinct lines, hunks for it, and what they make of it.
func randomEdit(random *rand.Rand, lines int) (before, hunks, after string) {
	var b, h, a strings.Builder
	for i := range lines {
		line := fmt.Sprintln("line", i)
		b.WriteString(line)
		switch random.IntN(10) {
		case 0:
			h.WriteString("@@\n-" + line)
		case 1:
			h.WriteString("@@\n " + line + "+new\n")
			a.WriteString(line + "new\n")
		default:
			a.WriteString(line)
		}
	}
	return b.String(), h.String(), a.String()
}

func TestRandomEdits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		before, hunks, want := randomEdit(random, 100)
		if got, err := update(before, hunks); got != want || err != nil {
			t.Fatalf("%s\ngave %q, %v", hunks, got, err)
		}
	}
}

func FuzzPatch(f *testing.F) {
	f.Add("*** Update File: f\n*** Move to: g\n@@ a\n a\n-b\n+c\n*** End of File\n*** Add File: h\n+x\n\n+y\n*** Delete File: i", "a\r\nb")
	f.Add("*** Update File: f\n@@ a\n+x\n@@ -1 +1 @@\n-b\n\n+c", "a\nb\n\n")
	f.Fuzz(func(t *testing.T, body, text string) {
		changes, _ := Parse("*** Begin Patch\n" + body + "\n*** End Patch")
		text += "\n"
		for _, c := range changes {
			want := strings.Count(text, "\n")
			for _, h := range c.Hunks {
				for _, line := range h.lines {
					want += strings.IndexByte("- +", line[0]) - 1
				}
			}
			if got, err := Apply(text, c.Hunks); c.Path == "" || err == nil && strings.Count(got, "\n") != want {
				t.Errorf("%+v gave %q, which has not %d lines", c, got, want)
			}
		}
	})
}

func BenchmarkApply(b *testing.B) {
	for _, lines := range []int{100, 10_000, 100_000} {
		b.Run(fmt.Sprint(lines), func(b *testing.B) {
			before, hunks, _ := randomEdit(rand.New(rand.NewPCG(1, 2)), lines)
			for b.Loop() {
				if _, err := update(before, hunks); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
