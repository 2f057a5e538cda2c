package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

const limitOfTwo = "\nrules: [{name: limit, window: 1h, threshold: 2}]"

func TestEnvoyBodiesPassUnchangedInEveryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"observed", "NONE", "STREAMED", "BUFFERED", "BUFFERED_PARTIAL", "FULL_DUPLEX_STREAMED"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			sizes := []int{0, 1, 70_000, 900_000}
			w := startWatch(t, fmt.Sprintf("rules: [{name: limit, window: 1h, threshold: %d}]", len(sizes)-1))
			config, bodyMode := w.envoyConfig(), mode
			block(config)
			if mode == "observed" {
				config.Filter().Set("observability_mode", "true")
				bodyMode = "STREAMED"
			}
			config.Filter().Set("processing_mode", fmt.Sprintf(`{request_header_mode: SEND, response_header_mode: SEND,
				request_body_mode: %s, response_body_mode: %[1]s, request_trailer_mode: SEND, response_trailer_mode: SEND}`, bodyMode))
			envoy := config.Start()
			for _, size := range sizes {
				requireEcho(t, envoy, size)
			}
			w.AwaitRequests(len(sizes))
			w.requireFired(keyAlert("limit", "uploader", len(sizes)))
		})
	}
}

func requireEcho(t *testing.T, envoy *harness.Envoy, size int) {
	body := make([]byte, size)
	_, _ = rand.Read(body)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+envoy.Address+"/echo", bytes.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("X-Api-Key", "uploader")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	echoed, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode)
	require.True(t, bytes.Equal(body, echoed), "sent %d bytes and got %d others back", size, len(echoed))
}

func TestEnvoyReachesAUnixSocketAgainAfterACrash(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := newWatch(t, "")
		w.Listen = "unix:" + filepath.Join(w.Dir, "grpc.sock")
		w.configure(limitOfTwo)
		w.Start()
		w.Kill() // which leaves the socket's file behind
		w.Start()
		w.use(w.StartEnvoy("--intake", intake), 3, "offender")
		w.requireFired(keyAlert("limit", "offender", 3))
	})
}

// selfSigned makes a certificate for 127.0.0.1 that is its own authority.
func selfSigned(t *testing.T, name string) (certPEM, keyPEM string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func TestEnvoyWithMutualTLSIsHeardAndAStrangerIsNot(t *testing.T) {
	eachIntake(t, func(t *testing.T, intake string) {
		w := newWatch(t, "")
		serverCert, serverKey := selfSigned(t, "ratewatch")
		identity := func(name string) (dir string) {
			cert, key := selfSigned(t, name)
			w.WriteFile(name+"/tls.crt", cert)
			w.WriteFile(name+"/tls.key", key)
			return filepath.Dir(w.WriteFile(name+"/ca.crt", serverCert))
		}
		trusted, stranger := identity("trusted"), identity("stranger")
		w.configure(fmt.Sprintf("tls: {cert: %q, key: %q, client_ca: %q}",
			w.WriteFile("server.crt", serverCert), w.WriteFile("server.key", serverKey), filepath.Join(trusted, "tls.crt")) + limitOfTwo)
		w.Start()

		refused := w.StartEnvoy("--intake", intake, "--tls-dir", stranger)
		refused.Send(10, load.WithKey("framed"), http.StatusOK)
		harness.Await(t, func() error {
			if refused.Stat(`^cluster.ratewatch.upstream_cx_destroy$`) == 0 {
				return errors.New("the stranger has not been turned away")
			}
			return nil
		})
		w.use(w.StartEnvoy("--intake", intake, "--tls-dir", trusted), 3, "offender")
		w.AwaitRequests(3)
		w.requireFired(keyAlert("limit", "offender", 3))
	})
}

func TestEnvoyKeepsEachKeyOnOneMemberOfAPool(t *testing.T) {
	t.Parallel()
	testenv.SkipOnEnvoy136(t, "cannot hash ext_proc's calls")
	const keys, limit = 60, 5
	hooks := harness.StartReceiver(t)
	var members []*harness.Node
	var args []string
	for range 3 {
		member := harness.StartNode(t, fmt.Sprintf("rules: [{name: limit, window: 1h, threshold: %d}]", limit)+hooks.Channel())
		members, args = append(members, member), append(args, "--pool", member.Listen)
	}
	config := members[0].EnvoyConfig(harness.StartUpstream(t), args...)
	envoy := config.Start()
	harness.Await(t, func() error {
		if healthy := envoy.Stat(`^cluster.ratewatch.membership_healthy$`); healthy < len(members) {
			return fmt.Errorf("%d members pass their gRPC health check", healthy)
		}
		return nil
	})

	// A key is only just over its limit, so it fires only if one member sees all of it, from every source.
	var want []alert
	for i := range keys {
		key := load.Key(i)
		envoy.Send(2, load.WithKey(key), http.StatusOK)
		envoy.Send(2, withHeaders("authorization: Bearer "+key), http.StatusOK)
		envoy.Send(2, load.Request{Path: "/?api_key=" + key}, http.StatusOK)
		want = append(want, keyAlert("limit", key, limit+1))
	}
	(&watch{hooks: hooks, t: t}).requireFired(want...)
	for _, member := range members {
		require.Positive(t, member.Requests())
	}
}
