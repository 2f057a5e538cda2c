package envoy_test

import (
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ratewatch/ratewatch/envoy"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/filter/intake/intaketest"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/rules"
)

var update = flag.Bool("update", false, "rewrite envoy.yaml")

func generate(t *testing.T, options envoy.Options) string {
	text, err := envoy.Generate(options)
	require.NoError(t, err)
	return string(text)
}

func TestReadyConfigurationIsCurrent(t *testing.T) {
	want := generate(t, envoy.Options{Proxy: "127.0.0.1:8080", Upstream: "127.0.0.1:8000"})
	if *update {
		require.NoError(t, os.WriteFile("envoy.yaml", []byte(want), 0o644))
	}
	got, err := os.ReadFile("envoy.yaml")
	require.NoError(t, err)
	require.Equal(t, want, string(got), "run: go test ./envoy -run Current -update")
}

func TestEnvoyAcceptsEveryShape(t *testing.T) {
	dir := t.TempDir()
	every := intaketest.Load(t, intaketest.Certify(t, dir)+`
listen: '[::1]:9002'
trusted_hops: 2
key: {from: [header:x-k, bearer, basic, 'query:a[b]', cookie:a.long.session-cookie.name, jwt:org.id, 'jwt:https://a.example/t', ip]}`)
	pool := []string{"localhost:9002", "127.0.0.1:9004"}
	onlyAddress := filter.Settings{Key: filter.KeySettings{From: filter.Sources{{Kind: filter.FromIP}}}}
	for name, options := range map[string]envoy.Options{
		"socket":          {Server: intake.Settings{Listen: `unix:/run/a "b": #c`}},
		"everything":      {Server: every.Server, Filter: every.Filter, Needs: rules.NeedsStatus},
		"pool":            {Server: every.Server, Filter: every.Filter, Pool: pool},
		"logs to a fleet": {Server: every.Server, Filter: every.Filter, Pool: pool, Intake: envoy.AccessLog, Fleet: true},
		"no headers":      {Filter: onlyAddress, Lean: true},
		"logs no headers": {Filter: onlyAddress, Intake: envoy.AccessLog},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "pool" {
				testenv.SkipOnEnvoy136(t, "cannot hash ext_proc's calls")
			}
			if options.Server.TLS != nil {
				options.TLSDir = dir
			}
			snippet := generate(t, options)
			options.Proxy, options.Upstream = ":8080", "localhost:8000"
			whole := generate(t, options)
			testenv.Output(t, exec.Command(testenv.Envoy(t), "--mode", "validate", "--config-yaml", whole))

			// Envoy cannot check a snippet, so it must say what the whole says.
			pasted, full := parse(t, snippet), parse(t, whole)
			for _, path := range []string{"http_filters", "access_log"} {
				if _, ok := pasted[path]; ok {
					require.Equal(t, at(pasted, path, 0), at(manager(full), path, 0))
				}
			}
			require.Len(t, pasted, 4)
			require.Equal(t, options.Filter.TrustedHops, pasted["xff_num_trusted_hops"])
			require.Equal(t, at(pasted, "clusters", 0), at(full, "static_resources", "clusters", 1))
		})
	}
}

func TestOnlyWhatIsNeededIsSent(t *testing.T) {
	sent := func(options envoy.Options) (names []any) {
		config := at(parse(t, generate(t, options)), "http_filters", 0, "typed_config")
		for _, pattern := range at(config, "forward_rules", "allowed_headers", "patterns").([]any) {
			names = append(names, at(pattern, "exact"))
		}
		return append(append(names, at(config, "request_attributes").([]any)...), at(config, "processing_mode", "response_header_mode"))
	}
	require.Equal(t, []any{
		":authority", ":method", ":path", "x-request-id", "x-api-key", "authorization", "request.time", "source.address", "xds.route_name", "SKIP",
	}, sent(envoy.Options{}))
	require.Equal(t, []any{":path", ":status", "x-api-key", "authorization", "cookie", "request.time", "SEND"},
		sent(envoy.Options{Lean: true, Needs: rules.NeedsStatus, Keys: filter.Sources{{Kind: filter.FromCookie, Name: "sid"}}}))
}

func TestBadOptions(t *testing.T) {
	for want, options := range map[string]envoy.Options{
		"go together":               {Proxy: ":8080"},
		"--proxy: Envoy listens on": {Proxy: "example.com:80", Upstream: "a:1"},
		`--upstream: "http://a:1"`:  {Proxy: ":8080", Upstream: "http://a:1"},
		`--pool: "a" is not`:        {Pool: []string{"a"}},
		"set fleet":                 {Pool: []string{"a:1", "b:1"}, Intake: envoy.AccessLog},
		"fixed port":                {Server: intake.Settings{Listen: "127.0.0.1:0"}},
	} {
		_, err := envoy.Generate(options)
		require.ErrorContains(t, err, want)
	}
}

type object = map[string]any

func parse(t *testing.T, text string) (document object) {
	require.NoError(t, yaml.Unmarshal([]byte(text), &document))
	return document
}

func at(node any, path ...any) any {
	for _, step := range path {
		if index, ok := step.(int); ok {
			node = node.([]any)[index]
		} else {
			node = node.(object)[step.(string)]
		}
	}
	return node
}

func manager(document object) object {
	return at(document, "static_resources", "listeners", 0, "filter_chains", 0, "filters", 0, "typed_config").(object)
}
