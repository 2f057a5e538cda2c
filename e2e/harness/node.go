package harness

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

// Node is one ratewatch with a folder of its own. Its addresses and data outlast a restart.
type Node struct {
	*testenv.Process // the latest run of `ratewatch serve`

	Dir     string // the working directory, which holds the configuration
	DataDir string
	Listen  string
	Admin   string
	Env     []string // added to the environment of every command
	Prefix  []string // a command that runs `serve`, such as OnCore gives

	t    T
	runs []*testenv.Process
}

// NewNode prepares a node. Change its fields if need be, then call Configure and Start.
func NewNode(t T) *Node {
	t.Helper()
	dir := testenv.TempDir(t)
	return &Node{Dir: dir, DataDir: filepath.Join(dir, "data"), Listen: testenv.FreeAddr(t), Admin: testenv.FreeAddr(t), t: t}
}

// StartNode starts a node with these settings, which are YAML.
func StartNode(t T, settings string) *Node {
	t.Helper()
	n := NewNode(t)
	n.Configure(settings)
	n.Start()
	return n
}

// ConfigPath is the path of the configuration file.
func (n *Node) ConfigPath() string { return filepath.Join(n.Dir, "ratewatch.yaml") }

// ConfigText is a whole configuration file: the settings, then the node's own addresses and folder.
func (n *Node) ConfigText(settings string) string {
	return fmt.Sprintf("%s\nlisten: %q\nadmin: %q\ndata_dir: %q\n", settings, n.Listen, n.Admin, n.DataDir)
}

// Configure replaces the configuration file. A running node reloads it.
func (n *Node) Configure(settings string) {
	n.t.Helper()
	n.WriteFile(filepath.Base(n.ConfigPath()), n.ConfigText(settings))
}

// WriteFile replaces a file in the node's folder in one step, and returns its path.
func (n *Node) WriteFile(name, content string) string {
	n.t.Helper()
	path := filepath.Join(n.Dir, name)
	must(n.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(n.t, os.WriteFile(path+".new", []byte(content), 0o600))
	must(n.t, os.Rename(path+".new", path))
	return path
}

// Start runs `ratewatch serve` and waits until it is ready. Call it again after Stop or Kill.
func (n *Node) Start() {
	n.t.Helper()
	n.Process = testenv.Start(n.t, n.command(n.Prefix, "serve"))
	n.runs = append(n.runs, n.Process)
	n.Await(func() error {
		_, err := get("http://"+n.Admin+"/readyz", "")
		return err
	})
}

// Restart stops the node gracefully and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	must(n.t, n.Stop())
	n.Start()
}

// Logs gives all that the node has printed, in every run.
func (n *Node) Logs() string {
	var all strings.Builder
	for _, run := range n.runs {
		all.WriteString(run.Log())
	}
	return all.String()
}

// AwaitLog waits until the current run has printed the text.
func (n *Node) AwaitLog(text string) {
	n.t.Helper()
	n.Await(func() error {
		if !strings.Contains(n.Log(), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

// Command prepares a ratewatch command with the node's configuration.
func (n *Node) Command(args ...string) *exec.Cmd {
	n.t.Helper()
	return n.command(nil, args...)
}

// Run runs a ratewatch command, which must succeed, and returns its output.
func (n *Node) Run(args ...string) string {
	n.t.Helper()
	return testenv.Output(n.t, n.Command(args...))
}

func (n *Node) command(prefix []string, args ...string) *exec.Cmd {
	n.t.Helper()
	cmd := Command(prefix, testenv.Ratewatch(n.t), slices.Concat(args, []string{"--config", n.ConfigPath()})...)
	cmd.Dir, cmd.Env = n.Dir, append(os.Environ(), n.Env...)
	return cmd
}

// Token gives the token that the node made at its first start.
func (n *Node) Token() string {
	n.t.Helper()
	token, err := os.ReadFile(filepath.Join(n.DataDir, "token"))
	must(n.t, err)
	return strings.TrimSpace(string(token))
}

// Get fetches a path from the admin port, with the token. Any status but 200 fails the test.
func (n *Node) Get(path string) string {
	n.t.Helper()
	body, err := get("http://"+n.Admin+path, n.Token())
	must(n.t, err)
	return body
}

// client keeps no connection, since the other end may be killed at any time.
var client = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

func get(url, token string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}
