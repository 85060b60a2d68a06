// Package openapi reads an OpenAPI 3 document and describes each operation as an
// endpoint and a schema for its arguments.
package openapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"go.yaml.in/yaml/v4"

	"github.com/toolmux/toolmux/internal/endpoint"
	"github.com/toolmux/toolmux/internal/safehttp"
	"github.com/toolmux/toolmux/internal/textfile"
)

const (
	maxSize    = 64 << 20 // of a document with those that it refers to, and of the schemas made from it
	maxAliased = 500_000
	maxDepth   = 10_000 // the YAML parser's own limit, so only aliases pass it
)

// A Document is for one goroutine. What it returns is for any.
type Document struct {
	spec    *openapi3.T
	client  *endpoint.Client
	remote  *url.URL // where the document is, unless that is a file
	baseURL string
	keyed   *url.URL // the origin that the client's headers are for, once known
	schemas schemas
	written int // the size of the schemas so far
}

// Load reads data or, if that is nil, the file or URL at location.
func Load(ctx context.Context, client *endpoint.Client, location string, data []byte, baseURL string, externalRefs bool) (*Document, error) {
	d := &Document{client: client, baseURL: baseURL}
	if baseURL != "" {
		base, err := endpoint.ParseTemplate(baseURL)
		if err != nil {
			return nil, fmt.Errorf("baseUrl: %w", err)
		}
		d.keyed = base.Origin()
	}
	r := &reader{doc: d, ctx: ctx, dir: filepath.Dir(location), left: maxSize, files: map[string][]byte{}}
	at, err := &url.URL{Path: filepath.Base(location)}, error(nil)
	switch {
	case (data == nil) == (location == ""):
		return nil, errors.New("set either spec, to a file or a URL, or Data")
	case data != nil:
		data, err = r.keep(data, nil)
		externalRefs = false
	case strings.Contains(location, "://"):
		if d.remote, err = safehttp.ParseURL(location); err == nil {
			at = &url.URL{Scheme: d.remote.Scheme, Host: d.remote.Host, Path: d.remote.Path} // errors may show it
			data, err = r.keep(r.get(d.remote))
		}
	default:
		data, err = r.keep(readFile(os.Open(location)))
	}
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	r.files[at.String()] = data
	loader := &openapi3.Loader{Context: ctx, ReadFromURIFunc: func(_ *openapi3.Loader, u *url.URL) ([]byte, error) {
		return r.read(u, externalRefs)
	}}
	if d.spec, err = parse(loader, data, at); err != nil {
		return nil, err
	}
	return d, nil
}

func parse(loader *openapi3.Loader, data []byte, at *url.URL) (spec *openapi3.T, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("the document is malformed: %v", v)
		}
	}()
	if spec, err = loader.LoadFromDataWithPath(data, at); err != nil {
		return nil, err
	}
	if spec.Extensions["swagger"] != nil {
		return nil, errors.New("this is a Swagger 2.0 document; convert it to OpenAPI 3")
	}
	if !strings.HasPrefix(spec.OpenAPI, "3") {
		return nil, errors.New(`this is not an OpenAPI 3 document: it has no "openapi": "3.x"`)
	}
	return spec, nil
}

// A reader decides what a $ref may read.
type reader struct {
	doc   *Document
	ctx   context.Context
	dir   string
	left  int
	files map[string][]byte
}

func (r *reader) read(ref *url.URL, allowed bool) (data []byte, err error) {
	u := &url.URL{Scheme: ref.Scheme, Host: ref.Host, Path: ref.Path, RawQuery: ref.RawQuery}
	if data, ok := r.files[u.String()]; ok {
		return data, nil
	}
	switch remote := r.doc.remote; {
	case !allowed:
		err = errors.New("a $ref leads to another document; set externalRefs to allow those beside spec")
	case remote != nil && safehttp.SameOrigin(remote, u):
		u.User = remote.User
		data, err = r.keep(r.get(u))
		u.User = nil
	case remote == nil && u.Scheme == "" && u.Host == "":
		data, err = r.keep(readFile(os.OpenInRoot(r.dir, filepath.FromSlash(u.Path))))
	default:
		err = errors.New("a $ref can lead only to the folder or the host of spec")
	}
	if err == nil {
		r.files[u.String()] = data
	}
	return data, err
}

func (r *reader) keep(data []byte, err error) ([]byte, error) {
	if r.left -= len(data); r.left < 0 || errors.Is(err, safehttp.ErrTooLarge) {
		return nil, fmt.Errorf("the document is over the limit of %d MiB", maxSize>>20)
	}
	if err != nil {
		return nil, err
	}
	data = []byte(textfile.Decode(data))
	var root yaml.Node
	if json.Valid(data) || yaml.Unmarshal(data, &root) != nil { // the loader reports a syntax error
		return data, nil
	}
	if budget := len(data) + maxAliased; !fitsExpanded(&root, &budget, 0) {
		return nil, fmt.Errorf("the document's YAML aliases repeat more than %d values", maxAliased)
	}
	return data, nil
}

// fitsExpanded counts the values under n as the loader, which has no limit, would copy them.
func fitsExpanded(n *yaml.Node, budget *int, depth int) bool {
	if *budget--; *budget < 0 || depth > maxDepth {
		return false
	}
	if n.Alias != nil {
		return fitsExpanded(n.Alias, budget, depth+1)
	}
	return !slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return !fitsExpanded(child, budget, depth+1) })
}

func readFile(f *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return safehttp.ReadAll(f, maxSize)
}

func (r *reader) get(u *url.URL) ([]byte, error) {
	t, err := endpoint.ParseTemplate(u.String())
	if err != nil {
		return nil, err
	}
	keyed := r.doc.keyed != nil && safehttp.SameOrigin(r.doc.keyed, u)
	resp, err := r.doc.client.ForDocuments(keyed, maxSize).Call(r.ctx, &endpoint.Endpoint{Method: http.MethodGet, URL: t}, []byte("{}"))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// template returns the URL of an operation.
func (d *Document) template(op *Operation) (*endpoint.Template, error) {
	base, err := d.base(op.servers)
	if err != nil {
		return nil, err
	}
	base, _, _ = strings.Cut(strings.TrimSpace(base), "#")
	base, baseQuery, _ := strings.Cut(base, "?")
	path, _, _ := strings.Cut(op.Path, "#")
	path, query, _ := strings.Cut(path, "?")
	t, err := endpoint.ParseTemplate(strings.TrimRight(base, "/") + "/" + strings.TrimPrefix(path, "/") + "?" + baseQuery + "&" + query)
	if err != nil || !d.client.HasHeaders() {
		return t, err
	}
	if d.keyed == nil {
		d.keyed = d.remote
	}
	if d.keyed == nil {
		d.keyed = t.Origin()
	}
	if !safehttp.SameOrigin(d.keyed, t.Origin()) {
		return nil, fmt.Errorf("its server is on %s, not %s; set baseUrl to say where the headers may go", t.Origin().Host, d.keyed.Host)
	}
	return t, nil
}

func (d *Document) base(servers openapi3.Servers) (string, error) {
	if d.baseURL != "" {
		return d.baseURL, nil
	}
	base := "/"
	if len(servers) > 0 && servers[0] != nil {
		base = servers[0].URL
		for name, variable := range servers[0].Variables {
			if variable != nil {
				base = strings.ReplaceAll(base, "{"+name+"}", variable.Default)
			}
		}
	}
	if strings.Contains(base, "://") {
		return base, nil
	}
	if relative, err := url.Parse(base); err == nil && d.remote != nil {
		return (&url.URL{Scheme: d.remote.Scheme, Host: d.remote.Host, Path: d.remote.Path}).ResolveReference(relative).String(), nil
	}
	return "", errors.New("the document gives no full server URL; set baseUrl")
}
