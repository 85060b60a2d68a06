package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

// The test sends the request that the example prints.
func TestGatewaySaysHowToCallIt(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	r, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, "../toolmux.jsonc", "127.0.0.1:0", w)
		w.Close()
	}()
	printed := ""
	for lines := bufio.NewScanner(r); !strings.Contains(printed, "Ctrl-C"); printed += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatal(<-done)
		}
	}
	if want := "now native skill skill notes_add mcp notes_list mcp"; !strings.HasPrefix(strings.Join(strings.Fields(printed), " "), want) {
		t.Errorf("got\n%s\nwant %s", printed, want)
	}

	curl := regexp.MustCompile(`(?s)curl (\S+).*-d '(.*)'`).FindStringSubmatch(printed)
	request, _ := http.NewRequest(http.MethodPost, curl[1], strings.NewReader(curl[2]))
	request.Header.Set("Accept", "*/*") // as curl does
	for _, header := range regexp.MustCompile(`-H '(.*?): (.*?)'`).FindAllStringSubmatch(printed, -1) {
		request.Header.Set(header[1], header[2])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), `"structuredContent":{"notes":["hello"]}`) {
		t.Errorf("got %s", body)
	}
	stop()
	if <-done != nil {
		t.Error("it did not stop cleanly")
	}
}
