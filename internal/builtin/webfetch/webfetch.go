// Package webfetch gets a page from the public web, as text, Markdown or HTML.
package webfetch

import (
	"context"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	maxBody      = 5 << 20
	maxErrorBody = 2000
)

// A Format is the form in which a web page is wanted. Other text comes as it is.
type Format string

// The formats.
const (
	Text     Format = "text"
	Markdown Format = "markdown"
	HTML     Format = "html"
)

// Fetch returns the text at a URL, or else the bytes of an image.
func Fetch(ctx context.Context, guard *Guard, rawURL string, format Format) (text string, image []byte, err error) {
	u, err := httpx.ParseURL(rawURL)
	if err != nil {
		return "", nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return "", nil, httpx.Error(err)
	}
	req.Header.Set("User-Agent", "toolmux")
	req.Header.Set("Accept", "text/html, */*;q=0.8")
	if format == Markdown {
		req.Header.Set("Accept", "text/markdown, text/html;q=0.9, */*;q=0.8")
	}
	resp, err := httpx.Client(&http.Client{Transport: guard.Transport()}).Do(req)
	if err != nil {
		return "", nil, httpx.Error(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, maxBody))
		text, _ = convert(body, resp.Header.Get("Content-Type"), resp.Request.URL, Text)
		return "", nil, fmt.Errorf("HTTP %s\n%s", resp.Status, textfile.Head(text, maxErrorBody))
	}
	body, err := httpx.ReadAll(resp.Body, maxBody)
	if err != nil {
		return "", nil, err
	}
	if textfile.ImageType(body) != "" {
		return "", body, nil
	}
	text, err = convert(body, resp.Header.Get("Content-Type"), resp.Request.URL, format)
	return text, nil, err
}

func convert(body []byte, contentType string, from *url.URL, format Format) (string, error) {
	// With no charset named, the library guesses from the first kilobyte alone.
	encoding, _, named := charset.DetermineEncoding(body, contentType)
	text := string(body)
	if named || !utf8.Valid(body) {
		text, _ = encoding.NewDecoder().String(text) // it replaces what it can't decode
	}
	text = strings.TrimPrefix(text, "\ufeff")
	if contentType == "" {
		contentType = http.DetectContentType(body)
	}
	kind, _, _ := mime.ParseMediaType(contentType)
	switch {
	case textfile.IsBinary(text) || kind == "application/pdf":
		return "", fmt.Errorf("the content is not text: %s, %d bytes", kind, len(body))
	case format == HTML || kind != "text/html" && kind != "application/xhtml+xml":
		return text, nil
	}
	doc, err := parse(text)
	if err != nil {
		return "", fmt.Errorf("%w; the format html gives the page as it is", err)
	}
	if format == Markdown {
		return toMarkdown(doc, from)
	}
	return plainText(doc), nil
}
