package workspace

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// Glob lists the text files whose paths from start match pattern.
func (w *Workspace) Glob(ctx context.Context, pattern, start string, limit int) (string, error) {
	if filepath.IsAbs(pattern) || strings.HasPrefix(pattern, "../") {
		base, rest := doublestar.SplitPattern(filepath.ToSlash(pattern))
		pattern = rest
		if filepath.IsAbs(base) {
			start = ""
		}
		start = filepath.Join(start, base)
	}
	pattern, err := checkGlob(pattern)
	if err != nil {
		return "", err
	}
	base, _ := doublestar.SplitPattern(pattern)
	anyDepth, depth := strings.Contains(pattern, "**"), strings.Count(pattern, "/")
	return w.report(ctx, start, limit, &search{
		enter: func(dir string) bool {
			onTheWay := base == "." || strings.HasPrefix(base+"/", dir+"/") || strings.HasPrefix(dir, base+"/")
			return onTheWay && (anyDepth || strings.Count(dir, "/") < depth)
		},
		want: func(name string) bool { return doublestar.MatchUnvalidated(pattern, name) },
		look: func(_ context.Context, f *os.File, name string, buffer []byte, add func(string) bool) error {
			_, _, err := startText(f, buffer[:textfile.Sniff])
			if err == nil {
				add(name)
			}
			return err
		},
	})
}

func checkGlob(pattern string) (string, error) {
	if !doublestar.ValidatePattern(pattern) || strings.Count(pattern, "{") > maxBraces || len(pattern) > maxPath {
		return "", fmt.Errorf("the glob %.200q is malformed or too long, or has more than %d pairs of braces", pattern, maxBraces)
	}
	return strings.TrimPrefix(pattern, "./"), nil
}
