package work

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"time"
)

// A Mode says how a contestant is reached.
type Mode string

// The modes.
const (
	HTTP    Mode = "http"    // serve /mcp on loopback, and print the URL
	Stdio   Mode = "stdio"   // serve on standard input and output
	Execute Mode = "execute" // call the upstream from Go; see [TakeOrders]
)

// Settings tell a contestant what to be. With neither Command nor URL it serves
// the native tool "echo".
type Settings struct {
	Mode    Mode
	Era     string   // the clients' protocol version
	Command []string // an upstream on stdio
	URL     string   // an upstream on HTTP

	Certificate string // the file of [WriteCertificate], to serve HTTPS
}

// Native reports whether there is no upstream.
func (s Settings) Native() bool { return s.Command == nil && s.URL == "" }

// Main runs a contestant on the settings in the program's one argument.
func Main(run func(context.Context, Settings) error) {
	var s Settings
	if len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &s) != nil {
		log.Fatal("this program is started by the benchmark, with its settings as JSON")
	}
	if err := run(context.Background(), s); err != nil {
		log.Fatal(err)
	}
}

// Serve serves h on a free loopback port and prints its URL. With the file of a certificate, it serves HTTPS.
func Serve(h http.Handler, certificate string) error {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	if certificate != "" {
		fmt.Printf("https://%s\n", l.Addr())
		return http.ServeTLS(l, h, certificate, certificate)
	}
	fmt.Printf("http://%s\n", l.Addr())
	return http.Serve(l, h)
}

// HTTPClient keeps a connection for each concurrent call. The default keeps two.
func HTTPClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}
}

// An Order asks a contestant in [Execute] mode for a stretch of calls.
type Order struct {
	Callers  int
	Duration time.Duration
}

// TakeOrders reads each [Order] from standard input, calls echo as it says, and
// prints the [Stats]. echo calls the upstream's tool and returns the result's text.
func TakeOrders(echo func(args json.RawMessage) (string, error)) error {
	args, _ := json.Marshal(EchoArgs{Text: SmallText, Limit: 10})
	call := func() error {
		text, err := echo(args)
		if err == nil && text != SmallText {
			err = fmt.Errorf("wrong reply %q", text)
		}
		return err
	}
	for orders := json.NewDecoder(os.Stdin); ; {
		var order Order
		if err := orders.Decode(&order); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		stats, err := Loop(slices.Repeat([]func() error{call}, order.Callers), order.Duration)
		if err == nil {
			err = json.NewEncoder(os.Stdout).Encode(stats)
		}
		if err != nil {
			return err
		}
	}
}
