package webfetch

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/JohannesKaufmann/dom"
	"github.com/JohannesKaufmann/html-to-markdown/v2/collapse"
	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/base"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/commonmark"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/table"
	"golang.org/x/net/html"
)

// parse returns a page without the parts that a reader does not see as text.
func parse(page string) (*html.Node, error) {
	doc, err := html.Parse(strings.NewReader(page))
	if err != nil {
		return nil, err
	}
	for _, n := range slices.Collect(doc.Descendants()) {
		switch dom.NodeName(n) {
		case "#comment", "head", "meta", "link", "script", "style", "noscript", "template", "svg", "iframe", "input", "textarea":
			dom.RemoveNode(n)
		case "img": // an inline image is thousands of characters that say nothing
			n.Attr = slices.DeleteFunc(n.Attr, func(a html.Attribute) bool { return a.Key == "src" && strings.HasPrefix(a.Val, "data:") })
		}
	}
	for n := range doc.Descendants() {
		joinText(n)
	}
	return doc, nil
}

// joinText adds to a text node the ones after it, which the converter would do in
// quadratic time.
func joinText(n *html.Node) {
	if n.Type != html.TextNode {
		return
	}
	parts := []string{n.Data}
	for n.NextSibling != nil && n.NextSibling.Type == html.TextNode {
		parts = append(parts, n.NextSibling.Data)
		dom.RemoveNode(n.NextSibling)
	}
	n.Data = strings.Join(parts, "")
}

func toMarkdown(doc *html.Node, from *url.URL) (string, error) {
	links := *from
	links.User = nil
	if markdownWork(doc, links.String(), 0) > maxWork {
		return "[This page is nested too deeply, or its tables are too large, for Markdown. Here is its text.]\n\n" + plainText(doc), nil
	}
	// Escapes are noise to a model, and finding where they are needed takes quadratic time.
	c := converter.NewConverter(converter.WithEscapeMode(converter.EscapeModeDisabled), converter.WithPlugins(base.NewBasePlugin(), commonmark.NewCommonmarkPlugin(),
		table.NewTablePlugin(table.WithCellPaddingBehavior(table.CellPaddingBehaviorMinimal), table.WithNewlineBehavior(table.NewlineBehaviorPreserve))))
	markdown, err := c.ConvertNode(doc, converter.WithDomain(links.String()))
	return string(markdown), err
}

// maxWork is a second or two of markdownWork, whose unit is about a byte copied.
const maxWork = 200e6

// markdownWork estimates the part of a conversion that can outgrow the page, since
// the converter can't be stopped. Each list or quote indents all lines in it again,
// each link repeats the base URL, and a table is filled out to a rectangle, which
// a few bytes of colspan make huge.
func markdownWork(n *html.Node, base string, indent float64) float64 {
	work := float64(len(n.Data))*(1+indent) + float64(1+strings.Count(n.Data, "\n"))*indent*indent
	switch dom.NodeName(n) {
	case "a", "img":
		work += 10 * float64(len(base))
	case "li", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6":
		indent += 2
	case "table":
		indent += 2
		work += 100 * tableCells(n)
	}
	for child := n.FirstChild; child != nil && work <= maxWork; child = child.NextSibling {
		work += markdownWork(child, base, indent)
	}
	return work
}

// tableCells returns an upper bound on the size of a table's grid.
func tableCells(table *html.Node) float64 {
	var rows, height, width, widest, hanging float64
	for n := range table.Descendants() {
		span := func(name string) float64 {
			count, _ := strconv.Atoi(dom.GetAttributeOr(n, name, ""))
			return float64(max(count, 1))
		}
		switch dom.NodeName(n) {
		case "tr":
			rows, width = rows+1, 0
		case "td", "th":
			width += span("colspan")
			widest, height = max(widest, width), max(height, rows+span("rowspan"))
			if span("rowspan") > 1 {
				hanging += span("colspan")
			}
		}
	}
	return max(rows, height) * (widest + hanging)
}

// plainText puts each block on a line of its own, and tabs between the cells of a row.
func plainText(doc *html.Node) string {
	collapse.Collapse(doc, nil)
	var out []byte
	separate := func(c byte) {
		if len(out) > 0 && out[len(out)-1] != '\n' {
			out = append(out, c)
		}
	}
	var write func(*html.Node)
	write = func(n *html.Node) {
		switch name := dom.NodeName(n); {
		case n.Type == html.TextNode:
			out = append(out, n.Data...)
		case name == "td" || name == "th":
			separate('\t')
		case name == "br" || name == "tr" || name == "option" || dom.NameIsBlockNode(name):
			separate('\n')
			defer separate('\n')
		}
		for child := range n.ChildNodes() {
			write(child)
		}
	}
	write(doc)
	return strings.TrimSpace(string(out))
}
