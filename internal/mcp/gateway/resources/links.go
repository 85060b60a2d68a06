package resources

import (
	"sync"
)

// Links remembers which server first linked to each unlisted URI. It never forgets,
// since a client may hold a link for long; once it is full, new links get a prefix.
// The zero value is empty.
type Links struct {
	mu     sync.Mutex
	owners map[string]string
	size   int
}

const maxLinkBytes = 4 << 20

func (l *Links) owner(uri string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owners[uri]
}

func (l *Links) claim(uri, server string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owners == nil {
		l.owners = map[string]string{}
	}
	if size := l.size + len(uri) + 64; l.owners[uri] == "" && size <= maxLinkBytes {
		l.owners[uri], l.size = server, size
	}
	return l.owners[uri] == server
}
