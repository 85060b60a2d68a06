package fleet

import (
	"context"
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
	"github.com/toolmux/toolmux/internal/sys/wait"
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

// recall returns the lists of the last run, or nil. A stdio client's are of use only to
// another such client: a caller over HTTP must not see what was listed for that one's roots.
func (s *Server) recall() *upstream.Listing {
	cache := s.cfg.Cache
	if cache == nil || cache.WriteOnly {
		return nil
	}
	name := cache.name(nil)
	if s.cfg.Sole.expected {
		name = cache.newest()
	}
	known := cache.read(name)
	if known == nil && cache.wasLate() {
		return &upstream.Listing{}
	}
	return known
}

// noteLateness is called when the primary's first attempt is over, or has been cut short.
func (s *Server) noteLateness(primary *instance) {
	cache := s.cfg.Cache
	switch overdue := time.Since(s.created) >= cache.Wait; {
	case primary.HasStarted() || !overdue && s.life.Err() == nil:
		cache.setLate(false)
	case overdue && cache.Background && cache.Wait > 0:
		cache.setLate(true)
	}
}

// cacheName returns the file for the client that the primary is told of.
func (s *Server) cacheName() string {
	if s.cfg.Mode != Shared && s.soleFirst() {
		return s.cfg.Cache.name(s.cfg.Sole.capabilities)
	}
	return s.cfg.Cache.name(nil)
}

// RecallForSole lists, until the server has started, what it last listed for a client like the one that [Sole] has met.
func (s *Server) RecallForSole() {
	s.mu.Lock()
	primary := s.instances[key{}]
	s.mu.Unlock()
	if !s.recalled || primary == nil {
		return
	}
	if known := s.cfg.Cache.read(s.cacheName()); known != nil {
		primary.Assume(s.newListing(*known))
	}
}

// keepCached stores the primary's pristine lists once it has started, and again when they change.
func (s *Server) keepCached(primary *instance) {
	s.cfg.Cache.prune()
	s.noteLateness(primary)
	var stored *upstream.Listing
	for open := true; open; {
		select {
		case <-s.unstored:
		case <-s.life.Done():
			open = false
		}
		started := primary.HasStarted() // read first, since the lists are not yet the server's own before that
		if l := s.pristine.Load(); started && l != stored {
			stored = l
			if err := s.cfg.Cache.write(s.cacheName(), l); err != nil {
				s.cfg.Logger.Debug("MCP server: its lists were not cached", "server", s.Name, "error", err)
			}
			wait.AtMost(s.life, storeInterval, nil)
		}
	}
}

// noteUnstored has keepCached look again.
func (s *Server) noteUnstored() { wait.Nudge(s.unstored) }

// awaitStart waits for the first attempt of a primary whose lists come from the cache, as long as a first run would have.
func (s *Server) awaitStart(ctx context.Context, primary *instance) {
	wait.AtMost(ctx, s.cfg.Cache.Wait-time.Since(s.created), primary.Loaded())
}
