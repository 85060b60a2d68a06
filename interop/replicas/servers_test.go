//go:build unix

// Package replicas tests the PostgreSQL store, and toolmux processes behind nginx.
// It starts the servers itself, from Debian's packages postgresql, pgbouncer and nginx-light.
package replicas

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
)

// program finds a program on PATH, or where Debian puts it.
func program(t testing.TB, pattern, pkg string) string {
	t.Helper()
	if path, err := exec.LookPath(filepath.Base(pattern)); err == nil {
		return path
	}
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("%s is missing: apt-get install %s", filepath.Base(pattern), pkg)
	}
	return paths[len(paths)-1]
}

// unprivileged returns a temporary folder, and a way to run programs in it. As root,
// which PostgreSQL refuses, they run as nobody.
func unprivileged(t testing.TB) (dir string, command func(string, ...string) *exec.Cmd) {
	dir = check.Must(os.MkdirTemp("", "toolmux-replicas"))(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	attr := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		nobody := check.Must(user.Lookup("nobody"))(t)
		uid, gid := check.Must(strconv.Atoi(nobody.Uid))(t), check.Must(strconv.Atoi(nobody.Gid))(t)
		check.Must(0, os.Chown(dir, uid, gid))(t)
		attr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return dir, func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(name, args...)
		cmd.Dir, cmd.SysProcAttr = dir, attr
		return cmd
	}
}

type postgres struct {
	addr    string
	sockets string // the folder of its Unix socket, which any user can reach
	pid     int
	admin   *sql.DB
}

func startPostgres(t testing.TB) *postgres {
	dir, command := unprivileged(t)
	initdb := command(program(t, "/usr/lib/postgresql/*/bin/initdb", "postgresql"), "-D", dir, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	p := &postgres{addr: support.FreeAddr(t)}
	p.sockets, _ = unprivileged(t)
	check.Must(0, os.Chmod(p.sockets, 0o755))(t)
	host, port, _ := net.SplitHostPort(p.addr)
	server := command(program(t, "/usr/lib/postgresql/*/bin/postgres", "postgresql"), "-D", dir, "-h", host, "-p", port, "-k", p.sockets)
	support.StartAt(t, server, p.addr)
	p.pid, p.admin = server.Process.Pid, connect(t, p.url("postgres"))
	check.Eventually(t, func() bool { return p.admin.Ping() == nil })
	return p
}

func (p *postgres) url(database string) string {
	return "postgres://test:hunter2@" + p.addr + "/" + database + "?sslmode=disable"
}

// newDatabase returns the URL of an empty database.
func (p *postgres) newDatabase(t testing.TB) string {
	name := "db" + strings.ToLower(rand.Text())
	check.Must(p.admin.Exec("CREATE DATABASE " + name))(t)
	return p.url(name)
}

func connect(t testing.TB, url string) *sql.DB {
	db := check.Must(sql.Open("pgx", url))(t)
	t.Cleanup(func() { db.Close() })
	return db
}

// startNginx runs the manual's own configuration in front of three addresses. Each
// response names its replica in the header X-Replica.
func startNginx(t testing.TB, replicas []string) (url string) {
	manual := check.Must(os.ReadFile(filepath.Join(support.Dir(), "..", "docs", "replicas.md")))(t)
	_, site, _ := strings.Cut(string(manual), "```nginx")
	site, _, _ = strings.Cut(site, "```")
	addr := support.FreeAddr(t)
	pairs := []string{"listen 80;", "listen " + addr + "; add_header X-Replica $upstream_addr always;"}
	for i, replica := range replicas {
		pairs = append(pairs, fmt.Sprintf("10.0.0.%d:8080", i+1), replica)
	}
	site = strings.NewReplacer(pairs...).Replace(site)
	if strings.Count(site, "listen ")+strings.Count(site, "\n    server ") != strings.Count(site, "127.0.0.1:") {
		t.Fatalf("the manual's configuration has an address that is not replaced:\n%s", site)
	}
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		site += fmt.Sprintf("%s_temp_path %[1]s;\n", kind)
	}
	dir, command := unprivileged(t)
	config := "daemon off; master_process off; pid nginx.pid; error_log stderr; events {} http { access_log off;\n" + site + "}"
	check.Must(0, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o644))(t)
	return support.StartAt(t, command(program(t, "/usr/sbin/nginx", "nginx-light"), "-p", dir, "-e", "stderr", "-c", "nginx.conf"), addr)
}
