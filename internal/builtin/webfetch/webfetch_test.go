package webfetch

import (
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

// Nothing is dialled here.
func TestGuard(t *testing.T) {
	guard, err := NewGuard([]string{"10.1.0.0/16", "fd00::7"})
	if err != nil {
		t.Fatal(err)
	}
	for allowed, addrs := range map[bool]string{
		true: "203.0.113.9 172.32.0.1 2001:db8::1 ::ffff:203.0.113.9 64:ff9b::cb00:7109 10.1.2.3 ::ffff:10.1.2.3 fd00::7",
		false: `127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16
			192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fec0::1%eth0 fc00::1 fd00::8 ff02::1
			::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1`,
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if err := guard.Check(netip.MustParseAddr(addr)); (err == nil) != allowed {
				t.Errorf("%s: %v", addr, err)
			}
		}
	}
}

func TestMarkdownStaysInProportion(t *testing.T) {
	for page, want := range map[string]string{
		"<table><tr><th colspan=2>a_b<tr><td>1<!-- --> 2<td>[x]":                        "| a_b |  |\n|---|---|\n| 1 2 | [x] |",
		"<table><tr><th colspan=9000 rowspan=9000>x":                                    "Here is its text.]\n\nx",
		"<table><tr>" + strings.Repeat("<th>", 2000) + strings.Repeat("<tr><td>", 2000): "Here is its text.]\n\n",
		strings.Repeat("<blockquote>", 200) + strings.Repeat("x<br>", 2000):             "x\nx",
	} {
		got, err := convert([]byte(page), "text/html", &url.URL{Scheme: "https", Host: "example.com"}, Markdown)
		if err != nil || !strings.HasSuffix(got, want) {
			t.Errorf("%.60s: got %.200q, %v", page, got, err)
		}
	}
}

func BenchmarkConvert(b *testing.B) {
	for name, part := range map[string]string{
		"prose": `<h2>Title</h2><p>Some <b>bold</b> text, and <a href="/x">a link</a>.</p>`,
		"list":  `<li>An item with <code>code</code></li>`,
		"table": `<tr><td>One</td><td>Two_2</td></tr>`,
	} {
		for _, size := range []int{50 << 10, 500 << 10, maxBody} {
			open := map[string]string{"list": "<ul>", "table": "<table>"}[name]
			page := []byte(open + strings.Repeat(part, size/len(part)))
			for _, format := range []Format{Text, Markdown} {
				b.Run(fmt.Sprint(name, "/", format, "/", size), func(b *testing.B) {
					b.SetBytes(int64(len(page)))
					for b.Loop() {
						if _, err := convert(page, "text/html", &url.URL{Scheme: "https", Host: "example.com"}, format); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}
