package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/source/endpoint"
)

// serverURLs returns the URLs of a list of servers, with their variables' defaults and no
// slash at the end. One is relative only if the document is not at a URL itself.
func (d *Document) serverURLs(servers *node) (urls []string) {
	for _, server := range servers.All() {
		base := strings.TrimSpace(server.Text("url"))
		for _, variable := range server.Get("variables").All() {
			base = strings.ReplaceAll(base, "{"+variable.Key+"}", variable.Text("default"))
		}
		if relative, err := url.Parse(cmp.Or(base, "/")); err == nil && d.remote != nil && !relative.IsAbs() {
			base = (&url.URL{Scheme: d.remote.Scheme, Host: d.remote.Host, Path: d.remote.Path}).ResolveReference(relative).String()
		}
		urls = append(urls, strings.TrimRight(base, "/"))
	}
	return urls
}

// rootServers returns the servers of the operations that have none of their own.
func (d *Document) rootServers() []string {
	servers := d.root.Get("servers")
	if d.swagger {
		servers = d.swaggerServers()
	}
	if len(servers.All()) == 0 {
		servers = literal(`[{"url":%s}]`, "/")
	}
	return d.serverURLs(servers)
}

// serverOf returns the server that an operation is called on. Of several, that is the first
// unless the operation is on the document's own too.
func (d *Document) serverOf(item, spec *node) string {
	own := d.serverURLs(spec.Get("servers"))
	if own == nil {
		own = d.serverURLs(item.Get("servers"))
	}
	isRoots := func(server string) bool {
		return server == d.servers[0] || d.opts.BaseURL != "" && slices.Contains(d.servers, server)
	}
	if own == nil || slices.ContainsFunc(own, isRoots) {
		return d.servers[0]
	}
	return own[0]
}

// splitServer returns the scheme and host of a server's URL, or "" if it has none, and the rest.
func splitServer(server string) (origin, path string) {
	scheme, rest, absolute := strings.Cut(server, "://")
	if !absolute {
		return "", server
	}
	host, _, _ := strings.Cut(rest, "/")
	return scheme + "://" + host, rest[len(host):]
}

func sameOrigin(from, to string) bool {
	from, _ = splitServer(strings.Replace(from, "?", "/?", 1))
	to, _ = splitServer(strings.Replace(to, "?", "/?", 1))
	a, errA := httpx.ParseURL(from)
	b, errB := httpx.ParseURL(to)
	return from == to || errA == nil && errB == nil && httpx.SameOrigin(a, b)
}

// findMain settles the main server, which baseUrl replaces and the credentials are for. It is
// the document's own or, if no operation is on that, the one that the most operations are on.
func (d *Document) findMain(all []*Operation) error {
	counts := map[string]int{}
	for _, op := range all {
		counts[op.server]++
	}
	servers := slices.Sorted(maps.Keys(counts))
	d.main = d.servers[0]
	if counts[d.main] == 0 && len(servers) > 0 {
		d.main = slices.MaxFunc(servers, func(a, b string) int { return counts[a] - counts[b] })
		d.mainInDoubt = slices.ContainsFunc(servers, func(s string) bool { return !sameOrigin(d.main, s) })
	}
	for _, name := range slices.Sorted(maps.Keys(d.opts.Servers)) {
		if !slices.ContainsFunc(servers, func(s string) bool { return isUnder(s, name) }) {
			return fmt.Errorf("servers: no operation is on %q; the document has %q", name, servers)
		}
	}
	return nil
}

// isUnder reports whether server is the URL base, or has a longer path.
func isUnder(server, base string) bool {
	return strings.HasPrefix(server+"/", strings.TrimRight(base, "/")+"/")
}

// An unreachableError says why one operation can't be called, which does the others no harm.
type unreachableError struct{ error }

// base returns the URL that takes the place of an operation's server.
func (d *Document) base(server string) (string, error) {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(d.opts.Servers))) { // the longer match first
		if isUnder(server, name) {
			return withPath(d.opts.Servers[name], server[len(strings.TrimRight(name, "/")):]), nil
		}
	}
	origin, path := splitServer(server)
	_, mainPath := splitServer(d.main)
	elsewhere := unreachableError{fmt.Errorf("the document puts it on a server of its own, %s; to allow that one, name it in servers", server)}
	onMainHost := origin == "" || sameOrigin(d.main, server)
	switch base, query, _ := strings.Cut(strings.TrimSpace(d.opts.BaseURL), "?"); {
	case base == "":
	case server == d.main, !onMainHost && sameOrigin(base, server):
		return d.opts.BaseURL, nil
	case onMainHost: // baseUrl moves the host, and the server keeps its own path
		return withPath(strings.TrimSuffix(strings.TrimRight(base, "/"), mainPath)+"?"+query, path), nil
	default:
		return "", elsewhere
	}
	switch {
	case origin == "":
		return "", errors.New("the document gives no full server URL; set baseUrl")
	case !d.client.HasHeaders() && d.opts.Token == "" && len(d.opts.Security) == 0:
		return server, nil
	case d.remote != nil && sameOrigin(d.remote.Scheme+"://"+d.remote.Host, server):
		return server, nil
	case d.remote != nil && onMainHost:
		return "", fmt.Errorf("its server is %s, and the document is on %s; set baseUrl to say where the headers and keys may go", origin, d.remote.Host)
	case d.remote == nil && d.mainInDoubt:
		return "", errors.New("the document has several servers and no main one; set baseUrl to say where the headers and keys may go")
	case !onMainHost:
		return "", elsewhere
	}
	return server, nil
}

// withPath adds to the path of a URL, which may have a query.
func withPath(base, path string) string {
	base, _, _ = strings.Cut(strings.TrimSpace(base), "#")
	base, query, _ := strings.Cut(base, "?")
	return strings.TrimRight(base, "/") + path + "?" + query
}

// template returns the URL of an operation.
func template(base string, op *Operation) (*endpoint.Template, error) {
	path, _, _ := strings.Cut(op.Path, "#")
	path, query, _ := strings.Cut(path, "?")
	t, err := endpoint.ParseTemplate(withPath(base, "/"+strings.TrimPrefix(path, "/")) + "&" + query)
	if err != nil {
		return nil, err
	}
	t.Public = path
	return t, nil
}
