package main

import (
	"fmt"
	"time"

	"github.com/toolmux/toolmux/bench/internal/work"
)

// callers is how many there are. Each has its own key to the remote server.
const callers = 21

func token(caller int) string { return fmt.Sprint("the-soak-token-of-caller-", caller) }

func denial(generation int64) string { return fmt.Sprintf("denied by config %d only", generation) }

// A setup is what stays the same in the gateway's configs.
type setup struct {
	upstream, remoteURL, modelURL string
	callTimeout                   time.Duration
	retention                     time.Duration // of idle processes and finished A2A tasks
}

// config returns one of a series. Each restarts a server, and changes a rule and one caller's key.
func (s setup) config(generation int64) any {
	type object = map[string]any
	all := object{}
	for i := range int64(callers) {
		key := fmt.Sprint("key-", i, "-", (generation+i)/callers)
		all[fmt.Sprint("caller", i)] = object{"token": token(int(i)), "tools": []string{"*"}, "vars": object{"KEY": key}}
	}
	ofOldEra, ofNewEra := []string{s.upstream, "-era", work.Old}, []string{s.upstream}
	return object{
		"mcpServers": object{
			"steady":   object{"command": ofOldEra, "instance": "shared"},
			"bulky":    object{"command": ofNewEra, "instance": "shared"},
			"slow":     object{"command": ofNewEra, "instance": "shared", "callTimeout": s.callTimeout.Milliseconds()},
			"doomed":   object{"command": ofOldEra, "instance": "shared"},
			"reloaded": object{"command": ofNewEra, "instance": "shared", "env": object{"GENERATION": fmt.Sprint(generation)}},
			"own":      object{"command": ofOldEra, "idleTimeout": s.retention.Milliseconds()},
			"remote":   object{"url": s.remoteURL + "/mcp", "headers": object{"Authorization": "Bearer ${caller:KEY}"}},
		},
		"auth": object{"callers": all},
		"rules": []object{
			{"tools": []string{"steady/crash"}, "action": "deny", "message": denial(generation)},
			{"tools": []string{"*/echo"}, "arguments": object{"limit": []int{10}}, "action": "allow"},
		},
		"mcpServer": object{},
		"a2a":       object{"retention": s.retention.Milliseconds()},
		"llm":       object{"style": "openai", "baseUrl": s.modelURL, "model": "m", "apiKey": "none"},
	}
}
