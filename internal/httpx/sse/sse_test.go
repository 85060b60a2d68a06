package sse_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/toolmux/toolmux/internal/httpx/sse"
)

// readAll returns each event as name|id|data.
func readAll(r *sse.Reader) (events []string, _ error) {
	for {
		e, err := r.Next()
		if err != nil {
			return events, err
		}
		events = append(events, e.Name+"|"+r.LastID+"|"+string(e.Data))
	}
}

var tests = []struct {
	stream string
	want   []string
	err    error
}{
	{"data: a\ndata:b\ndata:  c\n\n", []string{"||a\nb\n c"}, io.EOF},
	{"\ufeffevent: e\r\nid: 1\rdata: a\r\n\r\ndata: b\r\r", []string{"e|1|a", "|1|b"}, io.EOF},
	{": ping\n\nevent: lost\n\ndata\n\ndata\ndata\n\n", []string{"||", "||\n"}, io.EOF},
	{"id: 1\n\nid: a\x00\ndata: a\n\nid\ndata: b\n\n", []string{"|1|a", "||b"}, io.EOF},
	{"data: a\nan unknown field: x\ndatax: y\n: z\ndata: b\n\n", []string{"||a\nb"}, io.EOF},
	{"data: a\n\ndata: b\n", []string{"||a"}, io.ErrUnexpectedEOF},
	{"data: a\n\ndat", []string{"||a"}, io.ErrUnexpectedEOF},
	{"data: " + strings.Repeat("x", 32) + "\n\ndata: " + strings.Repeat("x", 33) + "\n\n", []string{"||" + strings.Repeat("x", 32)}, sse.ErrTooLarge},
	{strings.Repeat("data\n", 40), nil, sse.ErrTooLarge},
	{strings.Repeat("x", 100), nil, sse.ErrTooLarge},
}

func TestReader(t *testing.T) {
	for _, test := range tests {
		for _, in := range []io.Reader{strings.NewReader(test.stream), iotest.OneByteReader(strings.NewReader(test.stream))} {
			if got, err := readAll(sse.NewReader(in, 32)); !slices.Equal(got, test.want) || !errors.Is(err, test.err) {
				t.Errorf("%q: got %q, %v", test.stream, got, err)
			}
		}
	}
}

func TestResumingState(t *testing.T) {
	r := sse.NewReader(strings.NewReader("retry: 1500\nretry: -1\nid: 1\n\nid: 2\ndata: cut"), 100)
	_, _ = readAll(r)
	if r.LastID != "1" || r.Retry != 1500*time.Millisecond {
		t.Errorf("id %q, retry %v", r.LastID, r.Retry)
	}
}

func TestAnEventNeedsNoByteAfterIt(t *testing.T) {
	for _, stream := range []string{"data: a\n\n", "data: a\r\r"} {
		in := io.MultiReader(strings.NewReader(stream), iotest.ErrReader(errors.New("this read would block")))
		if e, err := sse.NewReader(in, 100).Next(); err != nil || string(e.Data) != "a" {
			t.Errorf("%q: %q, %v", stream, e.Data, err)
		}
	}
}

var lineEnd = regexp.MustCompile("\r\n|\r|\n")

// plainRead is the standard's algorithm on a whole stream.
func plainRead(stream string) (events []string) {
	var name, id string
	var data []string
	lines := lineEnd.Split(strings.TrimPrefix(stream, "\ufeff"), -1)
	for _, line := range lines[:max(len(lines)-1, 0)] {
		field, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case line == "":
			if data != nil {
				events = append(events, name+"|"+id+"|"+strings.Join(data, "\n"))
			}
			name, data = "", nil
		case field == "data":
			data = append(data, value)
		case field == "event":
			name = value
		case field == "id" && !strings.Contains(value, "\x00"):
			id = value
		}
	}
	return events
}

func FuzzReader(f *testing.F) {
	for _, test := range tests {
		f.Add(test.stream)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		for _, in := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))} {
			if got, _ := readAll(sse.NewReader(in, len(stream))); !slices.Equal(got, plainRead(stream)) {
				t.Errorf("got %q, want %q", got, plainRead(stream))
			}
		}
	})
}

func BenchmarkReader(b *testing.B) {
	for _, size := range []int{1, 200, 16 << 20} {
		for _, end := range []string{"\n\n", "\r\r"} {
			stream := bytes.Repeat([]byte("data: "+strings.Repeat("x", size)+end), max(1, 1<<20/(size+8)))
			b.Run(fmt.Sprintf("%d/%x", size, end), func(b *testing.B) {
				b.SetBytes(int64(len(stream)))
				b.ReportAllocs()
				for b.Loop() {
					r := sse.NewReader(bytes.NewReader(stream), 64<<20)
					for err := error(nil); err == nil; {
						_, err = r.Next()
					}
				}
			})
		}
	}
}
