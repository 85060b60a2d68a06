package gateway

import (
	"fmt"
	"testing"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestResultsOfTasksAreBoundedAcrossCallers(t *testing.T) {
	var table taskTable
	defer table.close()
	text := make([]byte, 60<<20)
	finish := func(caller string, size int) {
		one := &task{id: "t", caller: caller, cancel: func() {}, listed: make(chan struct{}), done: make(chan struct{})}
		check.Same(t, table.add(one), "<nil>")
		table.finish(one, rawjson.Object{{Name: "content", Value: text[:size]}}, nil)
	}
	finish("modest", 1<<20)
	for i := range 10 {
		finish(fmt.Sprint("greedy", i), len(text))
	}
	check.Equal(t, len(table.byCaller), 4)
	check.Must(table.find("modest", "t"))(t)
	check.Must(table.find("greedy9", "t"))(t)
}
