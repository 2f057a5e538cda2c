package bench

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

var lineCount = flag.Int("lines", 2_000_000, "lines in a log to replay")

// logFormat prints a line from a time, a path with a key, and an address.
type logFormat struct{ name, time, line string }

var logFormats = []logFormat{
	{"envoy", "2006-01-02T15:04:05.000Z", `[%s] "GET %s HTTP/1.1" 200 - 0 1532 12 11 "%s" "orders-sdk/2.4.1" ` +
		`"4f2b7c1e-9d3a-4e5f-8a6b-0c1d2e3f4a5b" "api.example.com" "10.0.0.7:8080"`},
	{"combined", "02/Jan/2006:15:04:05 -0700", `%[3]s - - [%[1]s] "GET %[2]s HTTP/1.1" 200 1532 "-" "orders-sdk/2.4.1"`},
	{"json", "2006-01-02T15:04:05.000Z", `{"start_time":"%s","method":"GET","path":"%s","protocol":"HTTP/1.1","response_code":200,` +
		`"response_flags":"-","bytes_received":0,"bytes_sent":1532,"duration":12,"x_forwarded_for":"%s","user_agent":"orders-sdk/2.4.1",` +
		`"request_id":"4f2b7c1e-9d3a-4e5f-8a6b-0c1d2e3f4a5b","authority":"api.example.com","upstream_host":"10.0.0.7:8080"}`},
}

// write makes a log of 500 requests a second from 50,000 keys.
func (f logFormat) write(b *testing.B) *os.File {
	file, err := os.Create(filepath.Join(b.TempDir(), "access.log"))
	require.NoError(b, err)
	b.Cleanup(func() { _ = file.Close() })
	out, keys, start := bufio.NewWriter(file), load.Standard(50_000), time.Date(2026, 3, 14, 0, 0, 0, 0, time.UTC)
	for i := range *lineCount {
		key, at := keys(i), start.Add(time.Duration(i)*2*time.Millisecond)
		path, address := fmt.Sprintf("/v1/orders/%d?api_key=%s", i, load.Key(key)), fmt.Sprintf("10.1.%d.%d", key>>8, key&255)
		fmt.Fprintf(out, f.line+"\n", at.Format(f.time), path, address)
	}
	require.NoError(b, out.Flush())
	return file
}

// Targets: a million text lines a second or 400,000 of JSON, in memory that does not grow with the file.
// The growth is the peak at the end of the log over that at its middle.
func BenchmarkReplay(b *testing.B) {
	for _, format := range logFormats {
		b.Run(format.name, func(b *testing.B) {
			node, log := harness.NewNode(b), format.write(b)
			node.Configure(load.StandardRules)
			replay, start := node.Command("replay", "--json", log.Name()), time.Now()
			output := testenv.Output(b, replay)
			report(b, float64(*lineCount)/time.Since(start).Seconds(), "lines/s")
			report(b, micros(replay.ProcessState.UserTime()+replay.ProcessState.SystemTime())/float64(*lineCount), "µs/line")
			var counted struct{ Requests int }
			require.NoError(b, json.Unmarshal([]byte(output), &counted))
			require.Equal(b, *lineCount, counted.Requests)

			half, whole := replayPeaks(b, node, log)
			reportMemory(b, whole)
			report(b, float64(whole)/float64(half), "growth")
		})
	}
}

// replayPeaks feeds the log through a pipe, so that the process is still there to be measured after each half.
func replayPeaks(b *testing.B, node *harness.Node, log *os.File) (half, whole int) {
	size, err := log.Seek(0, io.SeekEnd)
	require.NoError(b, err)
	cmd := node.Command("replay", "--json")
	pipe, err := cmd.StdinPipe()
	require.NoError(b, err)
	replay := testenv.Start(b, cmd)
	feed := func(from, to int64) int {
		_, err := io.Copy(pipe, io.NewSectionReader(log, from, to-from))
		require.NoError(b, err)
		return harness.UsageOf(b, replay.PID()).Peak
	}
	half, whole = feed(0, size/2), feed(size/2, size)
	require.NoError(b, pipe.Close())
	require.NoError(b, replay.Wait())
	return half, whole
}
