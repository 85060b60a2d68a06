package fleet

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/atomicfile"
)

// A Cache keeps what one server listed at its last start, so that the next can list that at once.
//
// A server may list other things for a client that can do more. So there is one file for each
// set of capabilities that the primary has been told, named KEY-CLIENT.json by two hashes.
//
// A server that never starts in time would have no file, and so hold up the other servers' lists
// at each run. So KEY.late holds the Wait that it has missed, which it does not get again.
type Cache struct {
	Dir     string
	Key     [sha256.Size]byte // a hash of the server's settings
	Secrets *httpx.Secrets    // are stored as labels
	Wait    time.Duration     // how long a look for an entry that the cache lacks waits for the server's start

	Background bool // the load waits for nobody, and a client's first requests for at most Wait
	WriteOnly  bool
}

const (
	cacheVersion  = 1
	cacheLife     = 30 * 24 * time.Hour // of a file that is not written again
	maxCacheFile  = 256 << 20
	storeInterval = time.Second
	// headStart lets a client have its lists before the starting servers take up the processors.
	headStart = 250 * time.Millisecond
)

// cacheFile matches the files that a cache may delete. Its folder may hold others.
var cacheFile = regexp.MustCompile(`^[0-9a-f]{32}(-[0-9a-f]{16}\.json|\.late)$`)

func (c *Cache) prefix() string { return fmt.Sprintf("%x-", c.Key[:16]) }

func (c *Cache) name(capabilities json.RawMessage) string {
	sum := sha256.Sum256(capabilities)
	return fmt.Sprintf("%s%x.json", c.prefix(), sum[:8])
}

func (c *Cache) latePath() string { return filepath.Join(c.Dir, fmt.Sprintf("%x.late", c.Key[:16])) }

// wasLate reports whether waiting for the server was in vain at its last start.
func (c *Cache) wasLate() bool {
	text, _ := os.ReadFile(c.latePath())
	missed, err := time.ParseDuration(string(text))
	return err == nil && c.Background && missed >= c.Wait
}

// setLate records whether the server has missed the wait. A failure only costs the next run that wait.
func (c *Cache) setLate(late bool) {
	if !late {
		_ = os.Remove(c.latePath())
	} else if os.MkdirAll(c.Dir, 0o700) == nil {
		_ = atomicfile.Write(c.latePath(), []byte(c.Wait.String()), 0o600)
	}
}

// newest returns the name of the server's latest file, for whichever client, or "".
func (c *Cache) newest() (name string) {
	var latest time.Time
	entries, _ := os.ReadDir(c.Dir) // a missing folder is a miss
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), c.prefix()) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.ModTime().After(latest) {
			name, latest = entry.Name(), info.ModTime()
		}
	}
	return name
}

// read returns the listing in a file, or nil if that is missing, damaged or of another version.
func (c *Cache) read(name string) *upstream.Listing {
	path := filepath.Join(c.Dir, name)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxCacheFile {
		return nil
	}
	data, _ := os.ReadFile(path)
	file, err := rawjson.ParseObject(data)
	lists := file.Get("lists")
	var record Record
	if err != nil || string(file.Get("version")) != strconv.Itoa(cacheVersion) || file.Text("sha256") != checksum(lists) || json.Unmarshal(lists, &record) != nil {
		return nil
	}
	return record.listing(c.Secrets)
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// write stores a listing. An entry with no secret keeps its bytes, so that clients are not told of a change that is none.
func (c *Cache) write(name string, l *upstream.Listing) error {
	hide, _ := c.Secrets.Reversible()
	hidden := func(item rawjson.Object) json.RawMessage {
		if replaced := item.MapText(hide.Replace); !sameRecord(item, replaced) {
			return replaced.JSON()
		}
		return item.JSON()
	}
	array := func(items []rawjson.Object) json.RawMessage {
		values := make([]json.RawMessage, len(items))
		for i, item := range items {
			values[i] = hidden(item)
		}
		return rawjson.Array(values...)
	}
	lists := rawjson.Object{
		{Name: "instructions", Value: rawjson.Quote(hide.Replace(l.Instructions))}, {Name: "capabilities", Value: hidden(l.Capabilities)},
		{Name: "tools", Value: array(l.Tools)}, {Name: "prompts", Value: array(l.Prompts)},
		{Name: "resources", Value: array(l.Resources)}, {Name: "resourceTemplates", Value: array(l.Templates)},
	}.JSON()
	path := filepath.Join(c.Dir, name)
	if text := string(formatted(lists)); c.Secrets.SparingRedactor().Replace(text) != text {
		_ = os.Remove(path) // it would stay out of date
		return errors.New("they hold a secret that is too short for a label")
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	file := rawjson.Object{
		{Name: "version", Value: []byte(strconv.Itoa(cacheVersion))}, {Name: "sha256", Value: rawjson.Quote(checksum(lists))}, {Name: "lists", Value: lists},
	}
	return atomicfile.Write(path, append(file.JSON(), '\n'), 0o600)
}

// prune deletes the files, of any server, that no run has written for a long time.
func (c *Cache) prune() {
	entries, _ := os.ReadDir(c.Dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > cacheLife && cacheFile.MatchString(entry.Name()) {
			_ = os.Remove(filepath.Join(c.Dir, entry.Name())) // another process may have
		}
	}
}
