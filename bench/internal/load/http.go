package load

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/toolmux/toolmux/bench/internal/work"
)

// patience is the longest wait for a reply.
const patience = time.Minute

// A Conn is a client with one HTTP connection and, in the old era, its own session.
type Conn struct {
	net.Conn
	era     string
	headers string
	in      *bufio.Reader
	body    bytes.Buffer
}

// Dial connects to the /mcp of the server at url. The bearer token may be empty.
func Dial(url, era, token string) (*Conn, error) { return dial(url, era, token, initialize) }

// DialPlain is Dial for a client whose handshake says that it can't be asked questions.
// toolmux gives such sessions one instance of a server, where it gives the others one each.
func DialPlain(url, era, token string) (*Conn, error) {
	return dial(url, era, token, strings.Replace(initialize, canAnswer, "{}", 1))
}

func dial(url, era, token, handshake string) (*Conn, error) {
	scheme, addr, _ := strings.Cut(url, "://")
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	if scheme == "https" {
		socket = tls.Client(socket, &tls.Config{InsecureSkipVerify: true}) // the server is one that we have just started
	}
	c := &Conn{Conn: socket, era: era, in: bufio.NewReader(socket)}
	c.headers = "Host: " + addr + "\r\nUser-Agent: bench/1.0.0\r\nAccept: application/json, text/event-stream\r\n" +
		"Accept-Encoding: gzip\r\nContent-Type: application/json\r\n"
	if token != "" {
		c.headers += "Authorization: Bearer " + token + "\r\n"
	}
	version := "Mcp-Protocol-Version: " + era + "\r\n"
	if era == work.New {
		c.headers += version
		return c, nil
	}
	response, err := c.exchange(c.post("", []byte(handshake)))
	if err == nil {
		c.headers += version
		if response.Get("Mcp-Session-Id") != "" {
			c.headers += "Mcp-Session-Id: " + response.Get("Mcp-Session-Id") + "\r\n"
		}
		_, err = c.exchange(c.post("", []byte(initialized)))
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("handshake: %w", err)
	}
	return c, nil
}

// Caller returns a function that sends r and checks the reply.
func (c *Conn) Caller(r Request) func() error {
	return r.caller(c.Encode(r), func(_ string, message []byte) ([]byte, error) {
		response, err := c.exchange(message)
		if err != nil {
			return nil, err
		}
		body := c.body.Bytes()
		if strings.HasPrefix(response.Get("Content-Type"), "text/event-stream") {
			// The reply is the last event.
			_, body, _ = bytes.Cut(body[bytes.LastIndex(body, []byte("\ndata:"))+1:], []byte("data:"))
		}
		return body, nil
	})
}

// Encode returns the HTTP request that carries r.
func (c *Conn) Encode(r Request) []byte {
	var headers string
	if c.era == work.New {
		headers = "Mcp-Method: " + r.Method + "\r\n"
		if r.Tool != "" {
			headers += "Mcp-Name: " + r.Tool + "\r\n"
		}
	}
	return c.post(headers, r.Body(c.era))
}

// Listen asks for an old-era session's stream of notifications, and reads nothing.
func (c *Conn) Listen() error {
	_, err := fmt.Fprintf(c, "GET /mcp HTTP/1.1\r\n%s\r\n", c.headers)
	return err
}

func (c *Conn) post(headers string, body []byte) []byte {
	return fmt.Appendf(nil, "POST /mcp HTTP/1.1\r\n%s%sContent-Length: %d\r\n\r\n%s", c.headers, headers, len(body), body)
}

// exchange leaves the response's body in c.body.
func (c *Conn) exchange(request []byte) (http.Header, error) {
	if err := c.SetDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	if _, err := c.Write(request); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	c.body.Reset()
	if _, err := c.body.ReadFrom(response.Body); err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%w, got %s: %.300s", ErrRefused, response.Status, c.body.Bytes())
	}
	return response.Header, nil
}
