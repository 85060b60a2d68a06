package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/testing/check"
)

// Whatever lists a cache file holds, it is a miss or a listing, and one that can be stored and read again.
func FuzzCacheFile(f *testing.F) {
	f.Add(`{"instructions":"{{env KEY}}","capabilities":{"tools":{}},"tools":[{"name":"a","description":"{{env KEY}}"}],"prompts":[{}]}`)
	f.Add(`{"tools":[null,1],"resources":{}}`)
	cache := &Cache{Dir: f.TempDir(), Secrets: &httpx.Secrets{}}
	cache.Secrets.Add("env", "KEY", "a-long-secret")
	f.Fuzz(func(t *testing.T, lists string) {
		file := fmt.Appendf(nil, `{"version":%d,"sha256":%q,"lists":%s}`, cacheVersion, checksum([]byte(lists)), lists)
		check.Equal(t, os.WriteFile(filepath.Join(cache.Dir, "first"), file, 0o600), nil)
		first := cache.read("first")
		if first == nil || cache.write("second", first) != nil {
			return
		}
		second := cache.read("second")
		if second == nil || len(second.Tools) != len(first.Tools) || !slices.Equal([]rune(second.Instructions), []rune(first.Instructions)) { // a stray byte becomes U+FFFD
			t.Errorf("%+v was stored as %+v", first, second)
		}
	})
}
