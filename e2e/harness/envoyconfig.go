package harness

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

// EnvoyConfig is what `ratewatch envoy-config` printed, ready to be edited as an operator would.
type EnvoyConfig struct {
	Tree
	Address string   // where Envoy takes requests
	Binary  string   // the Envoy to run
	Prefix  []string // a command that runs it, such as OnCore gives
	Args    []string // added to its command line
}

// EnvoyConfig generates a whole Envoy configuration for the node, which need not be running.
// The arguments are added to the command line of `envoy-config`.
func (n *Node) EnvoyConfig(upstream string, args ...string) *EnvoyConfig {
	n.t.Helper()
	address := testenv.FreeAddr(n.t)
	text := n.Run(append([]string{"envoy-config", "--proxy", address, "--upstream", upstream}, args...)...)
	return &EnvoyConfig{Tree: ParseTree(n.t, text), Address: address, Binary: testenv.Envoy(n.t)}
}

// Manager is the HTTP connection manager's settings.
func (c *EnvoyConfig) Manager() Tree {
	return c.At("static_resources.listeners.0.filter_chains.0.filters.0.typed_config")
}

// Routes is the list of routes.
func (c *EnvoyConfig) Routes() Tree { return c.Manager().At("route_config.virtual_hosts.0.routes") }

// Filter is the settings of the ext_proc filter.
func (c *EnvoyConfig) Filter() Tree { return c.Manager().At("http_filters.ratewatch.typed_config") }

// Cluster is the cluster that leads to ratewatch.
func (c *EnvoyConfig) Cluster() Tree { return c.At("static_resources.clusters.ratewatch") }

// SendTo points that cluster at other servers.
func (c *EnvoyConfig) SendTo(addresses ...string) {
	c.t.Helper()
	c.Cluster().Set("load_assignment.endpoints", Endpoints(c.t, addresses...))
}

// Route is the YAML of a route to the upstream, with gRPC metadata for ratewatch: a key, its value, and so on.
func Route(prefix string, metadata ...string) string {
	var list []string
	for pair := range slices.Chunk(metadata, 2) {
		list = append(list, fmt.Sprintf("{key: %q, value: %q}", pair[0], pair[1]))
	}
	return fmt.Sprintf(`
match: {prefix: %q}
route: {cluster: upstream}
typed_per_filter_config:
  ratewatch:
    "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
    overrides: {grpc_initial_metadata: [%s]}`, prefix, strings.Join(list, ", "))
}

// Endpoints is the YAML of a cluster's endpoints.
func Endpoints(t T, addresses ...string) string {
	t.Helper()
	var list []string
	for _, address := range addresses {
		list = append(list, "{endpoint: {address: "+socketAddress(t, address)+"}}")
	}
	return "[{lb_endpoints: [" + strings.Join(list, ", ") + "]}]"
}

func socketAddress(t T, address string) string {
	t.Helper()
	host, port, err := net.SplitHostPort(address)
	must(t, err)
	return fmt.Sprintf("{socket_address: {address: %q, port_value: %s}}", host, port)
}

// Tree is a part of a YAML document. A path is steps joined by dots: a mapping's key, or a
// list item's index or name. Values are YAML text.
type Tree struct {
	t    T
	node *yaml.Node
}

// ParseTree reads a YAML document.
func ParseTree(t T, text string) Tree {
	t.Helper()
	return Tree{t, parse(t, text)}
}

// At gives the part at a path, which must exist.
func (y Tree) At(path string) Tree {
	y.t.Helper()
	for step := range strings.SplitSeq(path, ".") {
		i := y.index(step)
		if i < 0 {
			y.t.Fatalf("no %q on the path %s in:\n%s", step, path, y)
		}
		y.node = y.node.Content[i]
	}
	return y
}

// Set replaces or adds the value at a path.
func (y Tree) Set(path, value string) {
	y.t.Helper()
	step, rest, deeper := strings.Cut(path, ".")
	if y.index(step) < 0 {
		y.node.Content = append(y.node.Content, parse(y.t, step), parse(y.t, "{}"))
	}
	if deeper {
		y.At(step).Set(rest, value)
	} else {
		*y.At(step).node = *parse(y.t, value)
	}
}

// Prepend puts an item at the head of a list.
func (y Tree) Prepend(value string) {
	y.t.Helper()
	y.node.Content = slices.Insert(y.node.Content, 0, parse(y.t, value))
}

// String gives the part as YAML.
func (y Tree) String() string {
	text, err := yaml.Marshal(y.node)
	must(y.t, err)
	return string(text)
}

// index finds a step's value in the node's content, or gives -1.
func (y Tree) index(step string) int {
	content := y.node.Content
	for i, child := range content {
		if y.node.Kind == yaml.MappingNode {
			if i%2 == 0 && child.Value == step {
				return i + 1
			}
			continue
		}
		name := Tree{y.t, child}.index("name")
		if step == strconv.Itoa(i) || name >= 0 && child.Content[name].Value == step {
			return i
		}
	}
	return -1
}

func parse(t T, text string) *yaml.Node {
	t.Helper()
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return document.Content[0]
}
