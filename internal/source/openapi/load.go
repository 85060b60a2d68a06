// Package openapi reads an OpenAPI 3 document and describes each operation as an
// endpoint and a schema for its arguments. It reads only what a request needs, so
// a fault elsewhere in a document does no harm.
package openapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/source/endpoint"
)

// maxSize limits a document with those that it refers to, and the schemas made from it.
const maxSize = 64 << 20

// A Document is for one goroutine, and for as long as the context of [Load] lasts.
// What it returns is safe for concurrent use.
type Document struct {
	ctx     context.Context
	root    *node
	client  *endpoint.Client
	remote  *url.URL // where the document is, unless that is a file
	dir     string   // and its folder if it is
	baseURL string
	keyed   *url.URL // the origin that the client's headers are for, once known

	externalRefs  bool
	files         map[string]*node
	err           error // the first reference that failed
	defs          map[*node]*definition
	taken         map[string]int // names of definitions
	read, written int            // bytes of files and of schemas
}

// Load reads data or, if that is nil, the file or URL at location.
func Load(ctx context.Context, client *endpoint.Client, location string, data []byte, baseURL string, externalRefs bool) (*Document, error) {
	d := &Document{ctx: ctx, client: client, dir: filepath.Dir(location), baseURL: baseURL, externalRefs: externalRefs && data == nil,
		files: map[string]*node{}, defs: map[*node]*definition{}, taken: map[string]int{}}
	if baseURL != "" {
		base, err := endpoint.ParseTemplate(baseURL)
		if err != nil {
			return nil, fmt.Errorf("baseUrl: %w", err)
		}
		d.keyed = base.Origin()
	}
	var err error
	switch {
	case (data == nil) == (location == ""):
		return nil, errors.New("set either spec, to a file or a URL, or Data")
	case data != nil:
	case strings.Contains(location, "://"):
		d.remote, err = httpx.ParseURL(location)
		if err == nil {
			data, err = d.get(d.remote)
		}
	default:
		data, err = readFile(os.Open(location))
	}
	d.root, err = d.add(cmp.Or(d.remote, &url.URL{Path: filepath.Base(location)}), data, err)
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	if d.root.get("swagger") != nil {
		return nil, errors.New("this is a Swagger 2.0 document; convert it to OpenAPI 3")
	}
	if !strings.HasPrefix(d.root.text("openapi"), "3") {
		return nil, errors.New(`this is not an OpenAPI 3 document: it has no "openapi": "3.x"`)
	}
	return d, nil
}

// add parses and keeps what has been read from at.
func (d *Document) add(at *url.URL, data []byte, err error) (*node, error) {
	d.read += len(data)
	if d.read > maxSize || errors.Is(err, httpx.ErrTooLarge) {
		return nil, fmt.Errorf("the document is over the limit of %d MiB", maxSize>>20)
	}
	if err == nil {
		d.files[at.String()], err = parse(data, at)
	}
	return d.files[at.String()], err
}

// resolve follows n while it is a reference. After a failure it returns nil.
func (d *Document) resolve(n *node) *node {
	for hops := 0; n.get("$ref") != nil; hops++ {
		if hops == maxDepth {
			d.err = cmp.Or(d.err, fmt.Errorf("$ref %q leads in a circle", n.text("$ref")))
			return nil
		}
		n = d.target(n)
	}
	return n
}

// target returns what the $ref of n names.
func (d *Document) target(n *node) *node {
	if d.err != nil {
		return nil
	}
	file, pointer, _ := strings.Cut(n.text("$ref"), "#")
	at, err := d.open(n.file, file)
	if decoded, err := url.PathUnescape(pointer); err == nil {
		pointer = decoded
	}
	steps := strings.Split(pointer, "/")
	for _, step := range steps[1:] {
		at = at.get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
	}
	if at == nil || steps[0] != "" {
		d.err = fmt.Errorf("$ref %q: %w", n.text("$ref"), cmp.Or(err, errors.New("the document has nothing at that path")))
		return nil
	}
	return at
}

// open decides what a $ref may read.
func (d *Document) open(from *url.URL, file string) (*node, error) {
	u, err := url.Parse(file)
	switch {
	case err != nil:
		return nil, httpx.Error(err)
	case file == "":
		u = from
	case d.remote != nil:
		u = from.ResolveReference(u)
	case u.Scheme == "" && u.Host == "" && !path.IsAbs(u.Path):
		u = &url.URL{Path: path.Join(path.Dir(from.Path), u.Path)}
	}
	var data []byte
	switch n := d.files[u.String()]; {
	case n != nil:
		return n, nil
	case !d.externalRefs:
		err = errors.New("it leads to another document; set externalRefs to allow those beside spec")
	case d.remote != nil && httpx.SameOrigin(d.remote, u):
		data, err = d.get(u)
	case d.remote == nil && u.Scheme == "" && u.Host == "":
		data, err = readFile(os.OpenInRoot(d.dir, filepath.FromSlash(u.Path)))
	default:
		err = errors.New("it can lead only to the folder or the host of spec")
	}
	return d.add(u, data, err)
}

func readFile(f *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return httpx.ReadAll(f, maxSize)
}

func (d *Document) get(u *url.URL) ([]byte, error) {
	t, err := endpoint.ParseTemplate(u.String())
	if err != nil {
		return nil, err
	}
	keyed := d.baseURL != "" && httpx.SameOrigin(d.keyed, u)
	resp, err := d.client.ForDocuments(keyed, maxSize).Call(d.ctx, &endpoint.Endpoint{Method: http.MethodGet, URL: t}, []byte("{}"))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// template returns the URL of an operation.
func (d *Document) template(op *Operation) (*endpoint.Template, error) {
	base, err := d.base(op.server)
	if err != nil {
		return nil, err
	}
	base, _, _ = strings.Cut(strings.TrimSpace(base), "#")
	base, baseQuery, _ := strings.Cut(base, "?")
	path, _, _ := strings.Cut(op.Path, "#")
	path, query, _ := strings.Cut(path, "?")
	t, err := endpoint.ParseTemplate(strings.TrimRight(base, "/") + "/" + strings.TrimPrefix(path, "/") + "?" + baseQuery + "&" + query)
	if err != nil {
		return nil, err
	}
	t.Public = path
	if !d.client.HasHeaders() {
		return t, nil
	}
	if d.keyed == nil {
		d.keyed = d.remote
	}
	if d.keyed == nil {
		d.keyed = t.Origin()
	}
	if !httpx.SameOrigin(d.keyed, t.Origin()) {
		return nil, fmt.Errorf("its server is on %s, not %s; set baseUrl to say where the headers may go", t.Origin().Host, d.keyed.Host)
	}
	return t, nil
}

func (d *Document) base(server *node) (string, error) {
	if d.baseURL != "" {
		return d.baseURL, nil
	}
	base := cmp.Or(server.text("url"), "/")
	for _, variable := range server.get("variables").all() {
		base = strings.ReplaceAll(base, "{"+variable.key+"}", variable.text("default"))
	}
	if strings.Contains(base, "://") {
		return base, nil
	}
	if relative, err := url.Parse(base); err == nil && d.remote != nil {
		return (&url.URL{Scheme: d.remote.Scheme, Host: d.remote.Host, Path: d.remote.Path}).ResolveReference(relative).String(), nil
	}
	return "", errors.New("the document gives no full server URL; set baseUrl")
}
