// Service is a web service with its own sign-in, which mounts the gateway for its users. Each
// user gets their own process of the notes server. Run it from the root of the repository:
//
//	go run ./examples/service
package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux"
)

func main() {
	config, err := toolmux.ReadConfig("examples/toolmux.jsonc")
	if err != nil {
		log.Fatal(err)
	}
	tk, err := toolmux.New(context.Background(), toolmux.Options{Config: config})
	if err != nil {
		log.Fatal(err)
	}
	users := map[string]user{"ann": {rand.Text(), []string{"notes/*"}}, "bob": {rand.Text(), []string{"notes/list"}}}
	handler, err := newService(tk, users)
	if err != nil {
		log.Fatal(err)
	}
	for name, u := range users {
		fmt.Printf("curl -u %s:%s -X POST http://127.0.0.1:8080/login\n", name, u.password)
	}
	fmt.Println("Each prints a bearer token for http://127.0.0.1:8080/mcp.")
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(errors.Join(server.ListenAndServe(), tk.Close()))
}

// A user stands for a row of your database, which would hold a hash of the password.
type user struct {
	password string
	tools    []string
}

func newService(tk *toolmux.Toolkit, users map[string]user) (http.Handler, error) {
	var sessions sync.Map // the caller for each token
	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, r *http.Request) {
		name, password, _ := r.BasicAuth()
		u, known := users[name]
		if !known || subtle.ConstantTimeCompare([]byte(password), []byte(u.password)) != 1 {
			http.Error(w, "wrong name or password", http.StatusUnauthorized)
			return
		}
		token := rand.Text()
		sessions.Store(token, toolmux.Caller{Name: name, Tools: u.tools})
		fmt.Fprint(w, token)
	})
	// This is all that the gateway needs of the service: who made a request, and what they may use.
	auth := func(r *http.Request) (toolmux.Caller, error) {
		if caller, ok := sessions.Load(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); ok {
			return caller.(toolmux.Caller), nil
		}
		return toolmux.Caller{}, errors.New("not signed in")
	}
	gateway, err := tk.Handler(toolmux.ServeOptions{Auth: auth})
	if err != nil {
		return nil, err
	}
	mux.Handle("/", gateway)
	return mux, nil
}
