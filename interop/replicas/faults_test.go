//go:build unix

package replicas

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
	"github.com/toolmux/toolmux/storetest"
)

// startPgBouncer pools the databases of p by transaction, with few connections, and returns its address.
func startPgBouncer(t *testing.T, p *postgres) string {
	dir, command := unprivileged(t)
	addr := support.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	_, serverPort, _ := net.SplitHostPort(p.addr)
	config := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, serverPort, port)
	check.Must(0, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o644))(t)
	support.StartAt(t, command(program(t, "/usr/sbin/pgbouncer", "pgbouncer"), "pgbouncer.ini"), addr)
	return addr
}

// runTasks sends n tasks at once, and fails the test unless all complete.
func runTasks(t *testing.T, agent *a2atest.Agent, n int) {
	t.Helper()
	var sending sync.WaitGroup
	for i := range n {
		sending.Go(func() {
			result, err := agent.SendMessage(t.Context(), a2atest.Say(fmt.Sprint("echo ", i)))
			if err != nil || a2atest.Show(result) != fmt.Sprint("completed|", i) {
				t.Errorf("task %d: %s, %v", i, a2atest.Show(result), err)
			}
		})
	}
	sending.Wait()
}

func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	p := startPostgres(t)
	pooler := startPgBouncer(t, p)
	pooled := func(t *testing.T) string { return strings.Replace(p.newDatabase(t), p.addr, pooler, 1) }
	runTasks(t, a2atest.Serve(t, toolmux.A2AConfig{Store: pooled(t)}, toolmux.Options{}), 60)
	storetest.Run(t, func(t *testing.T, opts *toolmux.StoreOptions) toolmux.TaskStore {
		return check.Must(toolmux.OpenTaskStore(t.Context(), pooled(t), opts))(t)
	})
}

// setReadOnly changes the server for all its sessions, old and new, as a demotion or a promotion does.
func (p *postgres) setReadOnly(t *testing.T, value string) {
	check.Must(p.admin.Exec("ALTER SYSTEM SET default_transaction_read_only = " + value))(t)
	check.Must(p.admin.Exec("SELECT pg_reload_conf()"))(t)
	check.Eventually(t, func() bool {
		var now string
		return p.admin.QueryRow("SHOW transaction_read_only").Scan(&now) == nil && now == value
	})
}

func TestAFailoverBetweenTheHostsOfAURL(t *testing.T) {
	t.Parallel()
	primary, standby := startPostgres(t), startPostgres(t)
	check.Must(0, check.Must(toolmux.OpenTaskStore(t.Context(), standby.url("postgres"), nil))(t).Close())(t) // it gets the tables
	standby.setReadOnly(t, "on")
	count := func(p *postgres) (n int) {
		check.Must(0, p.admin.QueryRow("SELECT count(*) FROM toolmux_tasks").Scan(&n))(t)
		return n
	}

	// The last host is the folder of a socket, and has no port.
	hosts := standby.addr + "," + primary.addr + "," + url.PathEscape(t.TempDir())
	agent := a2atest.Serve(t, toolmux.A2AConfig{Store: strings.Replace(primary.url("postgres"), primary.addr, hosts, 1)}, toolmux.Options{})
	runTasks(t, agent, 20)
	check.Equal(t, fmt.Sprint(count(primary), count(standby)), "20 0")

	standby.setReadOnly(t, "off")
	primary.setReadOnly(t, "on")
	runTasks(t, agent, 20)
	check.Equal(t, fmt.Sprint(count(primary), count(standby)), "20 20")
}

// freeze stops the server's processes, so that their connections stay open and silent.
func (p *postgres) freeze(t *testing.T) (thaw func()) {
	conn := check.Must(p.admin.Conn(t.Context()))(t)
	defer conn.Close()
	pids := []int{p.pid}
	signal := func(sig syscall.Signal) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, sig) // a session may have ended
		}
	}
	thaw = sync.OnceFunc(func() { signal(syscall.SIGCONT) })
	t.Cleanup(thaw)
	signal(syscall.SIGSTOP) // no new session begins
	rows := check.Must(conn.QueryContext(t.Context(), "SELECT pid FROM pg_stat_activity"))(t)
	defer rows.Close()
	for rows.Next() {
		pids = append(pids, 0)
		check.Must(0, rows.Scan(&pids[len(pids)-1]))(t)
	}
	signal(syscall.SIGSTOP)
	return thaw
}

// waitingSend starts a task that holds, and returns the error with which its SendMessage ends.
func waitingSend(t *testing.T, agent *a2atest.Agent) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := agent.SendMessage(t.Context(), a2atest.Say("hold it"))
		ended <- err
	}()
	check.Equal(t, check.Receive(t, agent.Held), "started")
	return ended
}

func TestAFrozenDatabaseHoldsNobody(t *testing.T) {
	t.Parallel()
	p := startPostgres(t)
	store := check.Must(toolmux.OpenTaskStore(t.Context(), p.newDatabase(t), nil))(t).(toolmux.SharedStore)
	t.Cleanup(func() { store.Close() })
	agent := a2atest.Serve(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{})
	task := agent.Send(t.Context(), a2atest.Say("echo"), "completed")
	waiting := waitingSend(t, agent)

	thaw := p.freeze(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Second)
	defer cancel()
	var waits sync.WaitGroup
	for name, wait := range map[string]func() (any, error){
		"GetTask":             func() (any, error) { return agent.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID}) },
		"ListTasks":           func() (any, error) { return agent.ListTasks(ctx, &a2a.ListTasksRequest{}) },
		"CancelTask":          func() (any, error) { return agent.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID}) },
		"SendMessage":         func() (any, error) { return agent.SendMessage(ctx, a2atest.Say("echo")) },
		"a SendMessage begun": func() (any, error) { return nil, <-waiting },
		"an MCP answer":       func() (any, error) { return store.Spend(ctx, "answer", time.Now()) },
		"a conversation":      func() (any, error) { return (&toolmux.Client{Store: store}).Conversation(ctx, "c") },
	} {
		waits.Go(func() {
			if _, err := wait(); err == nil || ctx.Err() != nil {
				t.Errorf("%s did not give up by itself: %v", name, err)
			}
		})
	}
	waits.Wait()
	check.Equal(t, check.Receive(t, agent.Held), "stopped")
	thaw()
	runTasks(t, agent, 5)
}

func TestAFullDiskDuringATask(t *testing.T) {
	t.Parallel()
	location := startPostgres(t).newDatabase(t)
	agent, db := a2atest.Serve(t, toolmux.A2AConfig{Store: location}, toolmux.Options{}), connect(t, location)
	waiting := waitingSend(t, agent)
	check.Must(db.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
		CREATE TRIGGER disk_full BEFORE UPDATE ON toolmux_tasks EXECUTE FUNCTION refuse()`))(t)
	close(agent.Release)
	if err := <-waiting; !errors.Is(err, a2a.ErrServerError) {
		t.Errorf("got %v, want an error about the store", err)
	}
	check.Must(db.Exec(`DROP TRIGGER disk_full ON toolmux_tasks`))(t)
	check.Holds(t, check.Receive(t, agent.Events).Text, "could not reach its task store")
}
