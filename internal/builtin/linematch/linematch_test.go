package linematch

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// agree checks the matcher against regexp on each line.
func agree(t *testing.T, pattern, text string) {
	t.Helper()
	m, err := Compile(pattern)
	if err != nil {
		return
	}
	re := regexp.MustCompile(pattern)
	var got, want []string
	for at, line := range m.Lines([]byte(text)) {
		got = append(got, fmt.Sprint(at, ":", string(line)))
	}
	at := 0
	for line := range strings.Lines(text) {
		if content := strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"); re.MatchString(content) {
			want = append(want, fmt.Sprint(at, ":", content))
		}
		at += len(line)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%q in %.300q:\ngot  %.40q\nwant %.40q", pattern, text, got, want)
	}
}

func TestAgreesWithRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from []string, n int) string {
		var b strings.Builder
		for range n {
			b.WriteString(from[random.IntN(len(from))])
		}
		return b.String()
	}
	atoms := strings.Fields(`a b abKab k é 世 . . \b \B ^ $ \A \z \s \w \W [^a] [a-é] (?i) (?s) (?m) | * + ? {2} (a|bb) (é|) \x{FFFD} \r \n \pL .{9}`)
	letters := []string{"a", "ab", "b", "k", "K", "\u212a", "é", "É", "世", "😀", " ", "\r", "\n", "\r\n", "\x80", "\xe4", "\xff"}
	for i := range 400 {
		size := random.IntN(300)
		if i%100 == 0 {
			size = 5 * laneSize
		}
		agree(t, pick(atoms, 1+random.IntN(5)), pick(letters, size))
	}
}

func FuzzAgreesWithRegexp(f *testing.F) {
	f.Add(`(?i)\bk.$`, "\u212aé\r\nk\n")
	f.Add(`^$`, "\n\r\na")
	f.Add(`a.{12}b`, "aaaaaaaaaaaaaaaab") // more states than the table has
	f.Add(`[a-z]{300}`, strings.Repeat("a", 300))
	f.Fuzz(agree)
}
