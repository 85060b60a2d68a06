package main

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Each gateway answers the status command on a Unix socket in a folder that only its user
// can open. So status needs no address and no token, and also finds a gateway on stdio.

func socketDir() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "toolmux", "run"), err
}

// socketsOf returns the sockets whose names start with a config's id, or all for "".
func socketsOf(id string) (paths []string) {
	dir, err := socketDir()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), id) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// dialSocket connects to a gateway's socket, and removes one that a killed gateway has left.
func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", path)
	// A new one may not be listening yet.
	if info, _ := os.Stat(path); errors.Is(err, syscall.ECONNREFUSED) && info != nil && time.Since(info.ModTime()) > time.Minute {
		os.Remove(path)
	}
	return conn, err
}

// serveStatus answers the status command until stop is called. A gateway works without that, so a failure is only logged.
func (g *gateway) serveStatus(ctx context.Context) (stop func()) {
	for _, path := range socketsOf(g.configID()) {
		if conn, err := dialSocket(ctx, path); err == nil {
			conn.Close()
		}
	}
	dir, err := socketDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	var listener net.Listener
	if err == nil {
		listener, err = net.Listen("unix", filepath.Join(dir, g.configID()+rand.Text()[:6]))
	}
	if err != nil {
		g.log.Info("the status command will not find this gateway", "error", err)
		return func() {}
	}
	server := &http.Server{Handler: http.HandlerFunc(g.serveReport), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return func() { _, _ = server.Close(), listener.Close() } // Serve may not have the listener yet
}
