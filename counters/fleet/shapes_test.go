package fleet

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// meet makes every kind of call as two nodes, on enough subjects to reach every shard.
func meet(a, b *node) error {
	ctx := a.t.Context()
	var trips []counters.Exchange
	for _, n := range []*node{a, b} {
		trips = nil
		for subject := range uint64(100) {
			trips = append(trips, writing(subject, time.Hour, fmt.Sprint(n.writer, subject)))
		}
		_, pulseError := n.Beat(ctx, Pulse{})
		_, lossError := n.Lost(ctx)
		_, notesError := n.Notes(ctx)
		if err := errors.Join(pulseError, lossError, notesError, n.ReadClock(ctx), n.Post(ctx, "note"), n.Exchange(ctx, trips), n.Leave(ctx)); err != nil {
			return err
		}
	}
	for subject, trip := range trips {
		if got, want := strings.Join(othersOf(trip), ","), fmt.Sprint(a.writer, subject); got != want {
			return fmt.Errorf("read %q, want %q", got, want)
		}
	}
	return nil
}

func awaitMeeting(server *testenv.Server, a, b *node) {
	server.Await(func() error { return meet(a, b) })
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

func TestPasswordsAndUsers(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t, "--requirepass", "p@ss/word", "--user", "watch", "on", ">own", "~rw1:*",
		"+@connection", "+@hash", "+set", "+get", "+expire", "+pexpire", "+time", "+cluster|slots", "+cluster|shards")
	at := func(credentials string) string { return "redis://" + credentials + server.Addr + "/2" }
	require.NoError(t, meet(join(t, at(":p%40ss%2Fword@"), "", "a"), join(t, at("watch:own@"), "", "b")))

	require.ErrorContains(t, join(t, at(""), "", "c").ReadClock(t.Context()), "NOAUTH")
	err := join(t, at(":mistyped@"), "", "c").ReadClock(t.Context())
	require.ErrorContains(t, err, "WRONGPASS")
	require.NotContains(t, err.Error(), "mistyped")
}

// withTLS gives the arguments for a server that speaks TLS at an address, and to its peers.
func withTLS(dir, address string, more ...string) []string {
	return append(more, "--tls-port", portOf(address), "--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-cluster", "yes",
		"--tls-cert-file", filepath.Join(dir, "tls.crt"), "--tls-key-file", filepath.Join(dir, "tls.key"),
		"--tls-ca-cert-file", filepath.Join(dir, "ca.crt"))
}

func TestTLS(t *testing.T) {
	t.Parallel()
	dir, address := t.TempDir(), testenv.FreeAddr(t)
	intaketest.Certify(t, dir)
	testenv.StartValkey(t, withTLS(dir, address)...)
	url, ca := "rediss://"+address, filepath.Join(dir, "ca.crt")
	require.NoError(t, meet(join(t, url, ca, "a"), join(t, url, ca, "b")))

	require.ErrorContains(t, join(t, url, "", "c").ReadClock(t.Context()), "unknown authority")
	require.ErrorContains(t, join(t, "rediss://localhost:"+portOf(address), ca, "c").ReadClock(t.Context()), "match localhost")
	_, err := New(url, filepath.Join(dir, "tls.key"))
	require.ErrorContains(t, err, "holds no PEM certificate")
	_, err = New("redis://"+address, ca)
	require.ErrorIs(t, err, errPlain)
}

func TestSentinelWithPasswordsAndTLSFailsOver(t *testing.T) {
	t.Parallel()
	dir, first := t.TempDir(), testenv.FreeAddr(t)
	intaketest.Certify(t, dir)
	primary := testenv.StartValkey(t, withTLS(dir, first, "--requirepass", "data", "--repl-diskless-sync-delay", "0")...)
	replica := testenv.StartValkey(t, withTLS(dir, testenv.FreeAddr(t),
		"--requirepass", "data", "--masterauth", "data", "--replicaof", "127.0.0.1", portOf(first))...)
	awaitLog(replica.Process, "Finished with success")
	address, path := testenv.FreeAddr(t), filepath.Join(testenv.TempDir(t), "sentinel.conf")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "bind 127.0.0.1\nport 0\nrequirepass watching\n"+
		"sentinel monitor counts 127.0.0.1 %s 1\nsentinel auth-pass counts data\nsentinel down-after-milliseconds counts 1000\n"+
		"sentinel failover-timeout counts 5000\n", portOf(first)), 0o600))
	awaitLog(testenv.Start(t, exec.Command(testenv.Valkey(t), withTLS(dir, address, path, "--sentinel")...)), "+slave")

	url := "rediss://:data@" + testenv.FreeAddr(t) + "?master_set=counts&sentinel_password=watching&addr=" + address // the first is down
	ca := filepath.Join(dir, "ca.crt")
	a, b := join(t, url, ca, "a"), join(t, url, ca, "b")
	awaitMeeting(replica, a, b)
	primary.Kill()
	awaitMeeting(replica, a, b)
}

func awaitLog(process *testenv.Process, text string) {
	process.Await(func() error {
		if !strings.Contains(process.Log(), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

func TestClusterWithTLSSpreadsSubjectsAndShowsAnEmptiedShard(t *testing.T) {
	t.Parallel()
	const shards, slots = 2, 16384
	var servers []*testenv.Server
	dir, secure := t.TempDir(), [shards]string{testenv.FreeAddr(t), testenv.FreeAddr(t)}
	intaketest.Certify(t, dir)
	for i := range shards {
		bus := strconv.Itoa(testenv.FreePort(t))
		servers = append(servers, testenv.StartValkey(t, withTLS(dir, secure[i], "--cluster-enabled", "yes", "--cluster-port", bus)...))
		command(t, servers[i].Addr, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/shards), strconv.Itoa((i+1)*slots/shards-1))
		command(t, servers[0].Addr, "CLUSTER", "MEET", "127.0.0.1", portOf(secure[i]), bus)
	}
	ca := filepath.Join(dir, "ca.crt")
	a, b := join(t, "rediss://"+secure[0], ca, "a"), join(t, "rediss://"+secure[1]+"?addr="+secure[0], ca, "b")
	awaitMeeting(servers[0], a, b)
	for _, server := range servers {
		require.False(t, a.lost())
		subjects, err := command(t, server.Addr, "KEYS", prefix+"s*").AsStrSlice()
		require.NoError(t, err)
		require.NotEmpty(t, subjects)
		command(t, server.Addr, "FLUSHALL")
		require.True(t, a.lost())
	}
}

func TestBadURLsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for _, url := range []string{
		"secret:6379", "http://:secret@host", "redis://:secret/x@host", "redis://:1#secret@host", "redis://:secret@", "unix://:secret@",
		"redis://:secret@host/first", "redis://host?password=secret", "redis://host?sentinel_password=secret%",
	} {
		err := ValidateURL(url)
		require.Error(t, err, url)
		require.NotContains(t, err.Error(), "secret")
	}
	for _, url := range []string{"redis://host", "valkeys://user:secret@[::1]:7000/3", "unix:///run/valkey.sock?db=1"} {
		require.NoError(t, ValidateURL(url))
	}
}
