package webfetch

import (
	"net/url"
	"slices"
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
		case "head", "script", "style", "noscript", "template", "svg", "iframe":
			dom.RemoveNode(n)
		case "img": // an inline image is thousands of characters that say nothing
			n.Attr = slices.DeleteFunc(n.Attr, func(a html.Attribute) bool { return a.Key == "src" && strings.HasPrefix(a.Val, "data:") })
		}
	}
	return doc, nil
}

func toMarkdown(page string, from *url.URL) (string, error) {
	doc, err := parse(page)
	if err != nil {
		return "", err
	}
	links := *from
	links.User = nil
	c := converter.NewConverter(converter.WithPlugins(base.NewBasePlugin(), commonmark.NewCommonmarkPlugin(),
		table.NewTablePlugin(table.WithCellPaddingBehavior(table.CellPaddingBehaviorMinimal), table.WithNewlineBehavior(table.NewlineBehaviorPreserve))))
	markdown, err := c.ConvertNode(doc, converter.WithDomain(links.String()))
	return string(markdown), err
}

// toText puts each block on a line of its own, and tabs between the cells of a row.
func toText(page string) (string, error) {
	doc, err := parse(page)
	if err != nil {
		return "", err
	}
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
	return strings.TrimSpace(string(out)), nil
}
