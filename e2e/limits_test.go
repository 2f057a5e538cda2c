package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// memoryCap makes an allocation beyond 512 MB fatal.
var memoryCap = []string{"sh", "-c", `ulimit -d 524288 && exec "$@"`, "sh"}

// repeating reads as one text over and over.
type repeating string

func (r repeating) Read(into []byte) (int, error) {
	return copy(into, strings.Repeat(string(r), max(1, len(into)/len(r)))), nil
}

// huge is more than a command could hold under the cap.
func huge(start, repeated string) io.Reader {
	return io.MultiReader(strings.NewReader(start), io.LimitReader(repeating(repeated), 768<<20))
}

func aliasBomb() string {
	text := "cases:\n  - &a {name: a, traffic: [" + strings.Repeat("{at: 1s},", 2000) + "]}\n"
	return text + strings.Repeat("  - *a\n", 2000)
}

func TestOversizedInputIsRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	node := harness.NewNode(t)
	node.Prefix = memoryCap
	node.Configure(harness.StartReceiver(t).Channel())
	node.Start()
	for _, name := range []string{"in.csv", "in.yaml"} {
		require.NoError(t, os.Symlink("/dev/stdin", node.Dir+"/"+name))
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := io.CopyN(zipper, repeating("x"), 1<<20)
	require.NoError(t, err)
	require.NoError(t, zipper.Close())

	for name, c := range map[string]struct {
		command string
		stdin   io.Reader
		want    string
	}{
		"configuration":        {"check in.yaml", huge("", "#"), "limit of 4 MiB"},
		"nested configuration": {"check in.yaml", strings.NewReader("rules: " + strings.Repeat("[", 1<<20)), "depth"},
		"rules":                {"check in.yaml", strings.NewReader("rules: [" + strings.Repeat("{},", 5000) + "]"), "the limit is 1000"},
		"CSV plans":            {"check " + node.WriteFile("a.yaml", "plans: in.csv"), huge("key,customer,plan\n\"", "x"), "after line 1: the row is longer than 1 MiB"},
		"YAML plans":           {"check " + node.WriteFile("b.yaml", "plans: in.yaml"), huge("[", "x"), "MiB"},
		"log line":             {"replay", huge("", "x"), "not a log that is known"},
		"zipped log line":      {"replay", bytes.NewReader(bytes.Repeat(zipped.Bytes(), 768)), "not a log that is known"},
		"cases":                {"test in.yaml", huge("", "#"), "MiB"},
		"aliased cases":        {"test in.yaml", strings.NewReader(aliasBomb()), "more than 1000000 values"},
		"key":                  {"fingerprint", huge("", "x"), "line 1"},
		"CSV watchers":         {"watchers import --topic a -", huge("id,channel,address\n\"", "x"), "after line 1: the row is longer than 1 MiB"},
		"JSON watchers":        {"watchers import --topic a -", huge(`{"id": "`, "x"), "line 1"},
	} {
		command := harness.Command(memoryCap, testenv.Ratewatch(t), append(strings.Fields(c.command), "--config", node.ConfigPath())...)
		command.Dir, command.Stdin = node.Dir, c.stdin
		output, _ := command.CombinedOutput()
		if command.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), c.want) || len(output) > 1000 {
			t.Errorf("%s: %s, want a short refusal with %q: %.1000s", name, command.ProcessState, c.want, output)
		}
	}

	request, err := http.NewRequest(http.MethodPost, "http://"+node.Admin+"/v1/events", huge(`{"payload": "`, "x"))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+node.Token())
	// The server may hang up while the client is still writing.
	if response, err := http.DefaultClient.Do(request); err == nil {
		require.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
	}
	require.Contains(t, node.Get("/readyz"), "ok")
}
