package intake_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

func TestClosedByDefault(t *testing.T) {
	check := func(text string) error { return strict.Decode([]byte(text), new(intake.Settings), nil) }
	for _, text := range []string{
		"", "listen: '[::1]:1'", "listen: localhost:1", "listen: unix:///run/a.sock",
		"{listen: ':1', insecure: true}", "{listen: ':1', tls: {cert: a, key: b, client_ca: c}}",
	} {
		require.NoError(t, check(text), text)
	}
	for text, want := range map[string]string{
		"listen: ':9002'":          "line 1: listen: :9002 is not loopback",
		"listen: 0.0.0.0:9002":     "not loopback",
		"listen: example.com:9002": "not loopback",
		"listen: 9002":             "write HOST:PORT",
		"listen: 127.0.0.1:65536":  "write HOST:PORT",
		"listen: 'unix:'":          "socket path",
		"tls: {cert: a, key: b}":   "tls: mutual TLS needs all",
	} {
		require.ErrorContains(t, check(text), want)
	}
}

func (e *envoy) probe() error {
	_, err := health.NewHealthClient(e.conn).Check(e.t.Context(), &health.HealthCheckRequest{})
	return err
}

func TestAProbeIsNotAnEnvoy(t *testing.T) {
	e := start(t, "")
	require.NoError(t, e.probe())
	require.False(t, e.Connected() || e.Stats().EverConnected)
	e.show(request())
	e.show(request())
	require.True(t, e.Connected())
	require.EqualValues(t, 1, e.Stats().Connections)
	require.NoError(t, e.conn.Close())
	intaketest.Eventually(t, func() bool { return !e.Connected() })
	require.True(t, e.Stats().EverConnected)
}

func TestUnixSocket(t *testing.T) {
	path := filepath.Join(testenv.TempDir(t), "s")
	taken := func() {
		_, err := intake.Listen(t.Context(), intake.Settings{Listen: "unix:" + path}, intake.Options{})
		require.ErrorContains(t, err, "in use")
	}
	require.NoError(t, os.WriteFile(path, []byte("a user's file"), 0o600))
	taken()
	require.NoError(t, os.Remove(path))

	crashed, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	crashed.SetUnlinkOnClose(false)
	require.NoError(t, crashed.Close())
	e := start(t, "listen: unix:"+path)
	taken()
	e.show(request())
	require.True(t, e.Connected())
	e.Stop()
	require.NoFileExists(t, path)
}

func TestMutualTLS(t *testing.T) {
	dir := t.TempDir()
	rig := intaketest.Start(t, intaketest.Certify(t, dir))
	current := func() tls.Certificate {
		pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
		require.NoError(t, err)
		return pair
	}
	with := func(server tls.Certificate, client ...tls.Certificate) *envoy {
		roots := x509.NewCertPool()
		roots.AddCert(server.Leaf)
		return connect(t, rig, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: client})))
	}
	old := current()
	with(old, old).show(request())
	require.True(t, rig.Connected())
	require.Error(t, with(old).probe())
	require.Error(t, connect(t, rig).probe())

	intaketest.Certify(t, dir)
	rotated := current()
	require.Error(t, with(rotated, old).probe())
	require.NoError(t, with(rotated, rotated).probe())
	require.NoError(t, os.Remove(filepath.Join(dir, "tls.key")))
	require.NoError(t, with(rotated, rotated).probe())
	_, err := intake.Listen(t.Context(), rig.Config.Server, intake.Options{})
	require.ErrorContains(t, err, "tls.key")
}

func TestFrequentPingsAndASmallWindow(t *testing.T) {
	conn, err := net.Dial("tcp", intaketest.Start(t, "").Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, http2.ClientPreface)
	require.NoError(t, err)
	framer := http2.NewFramer(conn, conn)
	require.NoError(t, framer.WriteSettings())
	window := uint32(65535)
	for pings := 0; pings < 20; {
		frame, err := framer.ReadFrame()
		require.NoError(t, err)
		require.NotEqual(t, http2.FrameGoAway, frame.Header().Type)
		if update, ok := frame.(*http2.WindowUpdateFrame); ok {
			window += update.Increment
			continue
		}
		require.NoError(t, framer.WritePing(false, [8]byte{}))
		pings++
	}
	require.EqualValues(t, 512<<10, window, "a larger one lets a frozen server stall uploads")
}
