// Package openapi reads an OpenAPI 3 or Swagger 2.0 document and describes each operation as an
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

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/jsontree"
	"github.com/toolmux/toolmux/internal/source/endpoint"
)

// maxSize limits a document with those that it refers to, and the schemas made from it.
const maxSize = 64 << 20

// Options says which document to read, and how to call its operations.
type Options struct {
	Location     string // a file or a URL
	Data         []byte // the document itself, in place of Location
	ExternalRefs bool

	Prefix           string // of the tools' names, which leaves less room for an operation's
	Include, Exclude Filter // an Include with nil lists has every operation

	BaseURL  string            // replaces the main server
	Servers  map[string]string // replace others, by their URLs in the document
	Token    string            // for whichever security scheme an operation has
	Security map[string]string // keys by the names of their schemes
}

// A Document is for one goroutine, and for as long as the context of [Load] lasts.
// What it returns is safe for concurrent use.
type Document struct {
	ctx     context.Context
	opts    Options
	client  *endpoint.Client
	root    *node
	swagger bool     // it is Swagger 2.0
	remote  *url.URL // where the document is, unless that is a file

	servers     []string // those of the root; there is at least one
	main        string   // see [Document.findMain]
	mainInDoubt bool

	files         map[string]*node
	err           error // the first reference that failed
	defs          map[*node]*definition
	taken         map[string]int // names of definitions
	read, written int            // bytes of files and of schemas
}

// Load reads a document.
func Load(ctx context.Context, client *endpoint.Client, opts Options) (*Document, error) {
	d := &Document{ctx: ctx, opts: opts, client: client, files: map[string]*node{}, defs: map[*node]*definition{}, taken: map[string]int{}}
	if _, err := endpoint.ParseTemplate(opts.BaseURL); err != nil && opts.BaseURL != "" {
		return nil, fmt.Errorf("baseUrl: %w", err)
	}
	for name, base := range opts.Servers {
		if _, err := endpoint.ParseTemplate(base); err != nil {
			return nil, fmt.Errorf("servers: %s: %w", name, err)
		}
	}
	if err := percaller.Refuse("spec", opts.Location); err != nil {
		return nil, err
	}
	location, data := opts.Location, opts.Data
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
	d.swagger = d.root.Get("openapi") == nil && strings.HasPrefix(d.root.Text("swagger"), "2")
	if !d.swagger && !strings.HasPrefix(d.root.Text("openapi"), "3") {
		return nil, errors.New(`this is not an OpenAPI 3 document, nor a Swagger 2.0 one: it has no "openapi": "3.x" or "swagger": "2.0"`)
	}
	d.servers = d.rootServers()
	return d, d.checkSecurity()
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

// isRef reports whether n is a reference. A map of properties may have one named $ref, whose value is a schema.
func isRef(n *node) bool { return n.Get("$ref") != nil && !n.Get("$ref").Is('{') }

// resolve follows n while it is a reference. After a failure it returns nil.
func (d *Document) resolve(n *node) *node {
	for hops := 0; isRef(n); hops++ {
		if hops == maxDepth {
			d.err = cmp.Or(d.err, fmt.Errorf("$ref %q leads in a circle", n.Text("$ref")))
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
	file, anchor, steps := jsontree.SplitRef(n.Text("$ref"))
	at, err := d.open(n.File, file)
	at = at.At(steps)
	if at == nil || anchor != "" {
		d.err = fmt.Errorf("$ref %q: %w", n.Text("$ref"), cmp.Or(err, errors.New("the document has nothing at that path")))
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
	case !d.opts.ExternalRefs || d.opts.Data != nil:
		err = errors.New("it leads to another document; set externalRefs to allow those beside spec")
	case d.remote != nil && httpx.SameOrigin(d.remote, u):
		data, err = d.get(u)
	case d.remote == nil && u.Scheme == "" && u.Host == "":
		data, err = readFile(os.OpenInRoot(filepath.Dir(d.opts.Location), filepath.FromSlash(u.Path)))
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
	keyed := d.opts.BaseURL != "" && sameOrigin(d.opts.BaseURL, u.Scheme+"://"+u.Host)
	resp, err := d.client.ForDocuments(keyed, maxSize).Call(d.ctx, &endpoint.Endpoint{Method: http.MethodGet, URL: t}, []byte("{}"))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
