package backtest

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/logs"
	"github.com/ratewatch/ratewatch/rules"
)

const agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0 Safari/537.36"

// logForms take a time, an address and a target.
var logForms = []struct{ name, header, layout, line string }{
	{"combined", "", "02/Jan/2006:15:04:05 -0700", `%[2]s - - [%[1]s] "GET %[3]s HTTP/1.1" 200 512 "-" "` + agent + `"`},
	{"istio-text", "", "2006-01-02T15:04:05.000Z", `[%[1]s] "GET %[3]s HTTP/1.1" 200 - via_upstream - "-" 0 512 4 3 "%[2]s" "` + agent +
		`" "5f0c2d9e-7b1a-4c3d-9e8f-0a1b2c3d4e5f" "api.example.com" "10.1.0.7:8080" outbound|80||api 10.1.0.2:40112 10.1.0.2:8080 %[2]s:0 - default`},
	{"istio-json", "", "2006-01-02T15:04:05.000Z", `{"authority":"api.example.com","bytes_received":0,"bytes_sent":512,"connection_termination_details":null,` +
		`"downstream_local_address":"10.1.0.2:8080","downstream_remote_address":"%[2]s:0","duration":4,"method":"GET","path":"%[3]s","protocol":"HTTP/1.1",` +
		`"request_id":"5f0c2d9e-7b1a-4c3d-9e8f-0a1b2c3d4e5f","requested_server_name":null,"response_code":200,"response_code_details":"via_upstream",` +
		`"response_flags":"-","route_name":"default","start_time":"%[1]s","upstream_cluster":"outbound|80||api","upstream_host":"10.1.0.7:8080",` +
		`"upstream_local_address":"10.1.0.2:40112","upstream_service_time":"3","upstream_transport_failure_reason":null,"user_agent":"` + agent + `","x_forwarded_for":"%[2]s"}`},
	{"csv", "time,ip,path\n", "2006-01-02 15:04:05.000", `%s,%s,%s`},
}

const benchmarkLines = 1_500_000

// writeLog makes 1,000 requests a second from 100,000 clients, up to half a second out of order. One client
// sends 1% of them.
func writeLog(b *testing.B, header, layout, line string) (path string) {
	path = filepath.Join(b.TempDir(), "log")
	file, err := os.Create(path)
	require.NoError(b, err)
	text, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))
	_, _ = text.WriteString(header) // Flush reports any failure
	for i := range benchmarkLines {
		client, at := random.IntN(100_000)*min(1, i%100), caseStart.Add(time.Duration(i-random.IntN(500))*time.Millisecond)
		address := fmt.Sprintf("10.%d.%d.%d", client>>16, client>>8&255, client&255)
		fmt.Fprintf(text, line+"\n", at.Format(layout), address, fmt.Sprintf("/v1/orders/%d?api_key=key-%016d", i, client))
	}
	require.NoError(b, text.Flush())
	require.NoError(b, file.Close())
	return path
}

// BenchmarkReplay goes from a file to a report, with the default rules.
func BenchmarkReplay(b *testing.B) {
	for _, form := range logForms {
		b.Run(form.name, func(b *testing.B) {
			path := writeLog(b, form.header, form.layout, form.line)
			traffic := func(needs rules.Needs, visit func(*rules.Request)) error {
				file, err := os.Open(path)
				require.NoError(b, err)
				defer file.Close()
				_, err = logs.Read(b.Context(), []logs.Input{{Name: path, Reader: file}}, logs.Options{Filter: filter.New(filter.Settings{}), Needs: needs}, visit)
				return err
			}
			for b.Loop() {
				report, err := Replay(setupOf(b, ""), traffic, Options{})
				require.NoError(b, err)
				require.EqualValues(b, benchmarkLines, report.Requests)
				require.Positive(b, report.Rules[0].Alerts)
			}
			b.ReportMetric(float64(b.N*benchmarkLines)/b.Elapsed().Seconds(), "lines/s")
		})
	}
}
