package testenv_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func TestEachDatabaseIsEmpty(t *testing.T) {
	t.Parallel()
	for range 2 {
		_, err := connect(t, testenv.Postgres(t)).Exec(t.Context(), "CREATE TABLE once (n int)")
		require.NoError(t, err)
	}
}

func TestPostgresFreezesAndKeepsItsDataOverACrash(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "fsync=off")
	conn := connect(t, server.URL)
	_, err := conn.Exec(t.Context(), "CREATE TABLE kept AS SELECT 7 AS n")
	require.NoError(t, err)

	server.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, conn.Ping(ctx), context.DeadlineExceeded)
	server.Thaw()
	require.NoError(t, connect(t, server.URL).Ping(t.Context()))

	server.Restart()
	var n int
	require.NoError(t, connect(t, server.URL).QueryRow(t.Context(), "SELECT n FROM kept").Scan(&n))
	require.Equal(t, 7, n)
}

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}

func TestValkeyRestartsOnItsAddress(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t)
	server.Kill()
	require.False(t, listening(server.Addr))
	server.Restart()
	require.True(t, listening(server.Addr))
}

func TestChildEndsWhenItsTestBinaryCrashes(t *testing.T) {
	t.Parallel()
	if os.Getenv("CRASH") != "" {
		_, _ = os.Stdout.WriteString(testenv.StartValkey(t).Addr)
		os.Exit(3)
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "CRASH=1", "TMPDIR="+t.TempDir())
	addr, err := cmd.Output()
	require.EqualError(t, err, "exit status 3")
	require.True(t, strings.HasPrefix(string(addr), "127.0.0.1:"), "%s", addr)
	require.Eventually(t, func() bool { return !listening(string(addr)) }, time.Minute, 10*time.Millisecond)
}
