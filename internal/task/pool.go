package task

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// sqlConnections is the size of a pool that the store opens itself.
const sqlConnections = 10

// openPool returns a pool for a PostgreSQL URL, with a driver that the program has imported.
func openPool(location string) (*sql.DB, error) {
	i := slices.IndexFunc(sql.Drivers(), func(name string) bool { return name == "pgx" || name == "postgres" })
	if i < 0 {
		return nil, errors.New(`a PostgreSQL store needs a driver: import _ "github.com/jackc/pgx/v5/stdlib"`)
	}
	name := sql.Drivers()[i]
	settings, hosts, err := parseLocation(location)
	if err != nil { // it may quote the password, as a driver's error may
		return nil, errors.New("the store's URL is malformed; check its port, and percent-encode special characters")
	}
	setDefault := func(key, value string) {
		if name != "pgx" || settings.Has(key) {
			return
		}
		base, query, _ := strings.Cut(location, "?")
		location = strings.TrimSuffix(base+"?"+key+"="+value+"&"+query, "&")
	}
	// By default pgx prepares named statements, which a pooler such as PgBouncer loses between transactions.
	setDefault("default_query_exec_mode", "cache_describe")
	if hosts > 1 {
		setDefault("target_session_attrs", "read-write")
		setDefault("connect_timeout", "3") // for each host, so that one that hangs leaves time for the next
	}
	db, err := sql.Open(name, location)
	if err != nil {
		return nil, fmt.Errorf("opening the database: %w", err)
	}
	db.SetMaxOpenConns(sqlConnections)
	db.SetMaxIdleConns(sqlConnections)
	return db, nil
}

// parseLocation checks a PostgreSQL URL, which unlike others may have a list of hosts.
func parseLocation(location string) (settings url.Values, hosts int, err error) {
	scheme, rest, _ := strings.Cut(location, "://")
	end := strings.IndexAny(rest+"/", "/?")
	start := strings.LastIndexByte(rest[:end], '@') + 1
	for host := range strings.SplitSeq(rest[start:end], ",") {
		host = strings.ReplaceAll(host, "%", "") // the folder of a socket is a host too, with its slashes escaped
		u, err := url.Parse(scheme + "://" + rest[:start] + host + rest[end:])
		if err != nil {
			return nil, 0, err
		}
		settings, hosts = u.Query(), hosts+1
	}
	return settings, hosts + strings.Count(settings.Get("host"), ","), nil
}

// withConn calls use with a connection, and allows it and the wait for one [StoreTimeout] together.
//
// After a failover, a pool's connections may lead to a server that has become read-only. Each
// that refuses a write is closed, and use is called again, since that write has not happened.
func withConn(ctx context.Context, db *sql.DB, use func(context.Context, *sql.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	for stale := db.Stats().OpenConnections; ; stale-- {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		err = use(ctx, conn)
		readOnly := isReadOnly(err)
		if readOnly {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // which makes the pool drop it
		}
		_ = conn.Close()
		if !readOnly && !errors.Is(err, driver.ErrBadConn) || stale <= 0 { // ErrBadConn says that nothing was sent
			return err
		}
	}
}

// isReadOnly reports whether err is PostgreSQL's read_only_sql_transaction.
func isReadOnly(err error) bool {
	var state interface{ SQLState() string }
	return errors.As(err, &state) && state.SQLState() == "25006"
}

// IsPostgres reports whether the location of a store is a URL for [OpenSQL].
func IsPostgres(location string) bool {
	scheme, _, _ := strings.Cut(location, ":")
	return scheme == "postgres" || scheme == "postgresql"
}
