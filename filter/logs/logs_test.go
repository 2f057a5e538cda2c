package logs

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const everything = ^rules.Needs(0)

var (
	plain = filter.New(filter.Settings{})
	noon  = time.Date(2026, 3, 14, 12, 0, 5, 0, time.UTC).UnixNano()
)

func with(t *testing.T, settings string) Options {
	t.Helper()
	var parsed filter.Settings
	require.NoError(t, strict.Decode([]byte(settings), &parsed, nil))
	return Options{Filter: filter.New(parsed)}
}

func readText(options Options, text string) (requests []rules.Request, summary Summary, err error) {
	if options.Needs = everything; options.Filter == nil {
		options.Filter = plain
	}
	summary, err = Read(context.Background(), []Input{{"log", strings.NewReader(text)}}, options, func(r *rules.Request) {
		requests = append(requests, *r)
	})
	return requests, summary, err
}

func readOne(t *testing.T, options Options, text string) rules.Request {
	t.Helper()
	requests, summary, err := readText(options, text)
	require.NoError(t, err, text)
	require.Empty(t, summary.Skipped, text)
	require.Len(t, requests, 1, text)
	return requests[0]
}

func gzipped(t testing.TB, text string) string {
	t.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := io.WriteString(writer, text)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return packed.String()
}

const (
	target      = "/v1/orders/1234?api_key=s3cret"
	envoyText   = `[2026-03-14T12:00:05.000Z] "POST ` + target + ` HTTP/1.1" 401 - 0 12 3 - "203.0.113.9,192.0.2.7" "a "quoted" agent" "id" "API.example.com:443" "10.0.0.1:80"`
	istioText   = `[2026-03-14T12:00:05.000Z] "POST ` + target + ` HTTP/2" 401 UAEX ext_authz_denied - "TLS error: 1 2 3" 0 12 3 - "-" "curl/8" "id" "api.example.com" "-" outbound|80||api 10.0.0.2:1 10.0.0.3:80 192.0.2.7:5555 - -`
	vhostText   = `api.example.com:443 192.0.2.7 - - [14/Mar/2026:13:00:05 +0100] "POST ` + target + ` HTTP/1.1" 401 12 "-" "say \" hi"`
	istioObject = `{"route_name":null,"method":"POST","start_time":"2026-03-14T12:00:05.000Z","path":"` + target + `","response_code":401,` +
		`"authority":"api.example.com","x_forwarded_for":"-","downstream_remote_address":"192.0.2.7:5555"}`
)

func TestEveryFormatGivesTheSameRequest(t *testing.T) {
	want := rules.Request{
		Time: noon, Stage: rules.Whole, Key: plain.Fingerprint("s3cret"), Address: netip.MustParseAddr("192.0.2.7"),
		Route: "/v1/orders/{id}", Host: "api.example.com", Method: "POST", Path: "/v1/orders/1234", Status: 401,
	}
	for _, text := range []string{
		envoyText, istioText, vhostText, istioObject,
		`{"ts":1773489605.0,"request":{"remote_ip":"192.0.2.7","method":"POST","host":"api.example.com","uri":"\/v1\/orders\/1234",` +
			`"headers":{"Authorization":["Bearer s3cret"]}},"status":401}`,
		`{"time":0.2,"@timestamp":1773489605000,"request":"POST /v1/orders/1234 HTTP/1.1","args":"api_key=s3cret","status":"401","remote_addr":"192.0.2.7","host":"api.example.com"}`,
		"Export\nDate;Time;API Key;Client IP;Method;URL;Host;Status\n14.03.2026;12:00:05;s3cret;192.0.2.7;post;https://api.example.com/v1/orders/1234;api.example.com;401",
		"time,key,ip,method,path,host,status\n2026-03-14 12:00:05," + want.Key.String() + ",192.0.2.7,POST,/v1//orders/1234,api.example.com,401",
	} {
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text+"\n\n", "\n", "\r\n"), gzipped(t, text+"\n")} {
			require.Equal(t, want, readOne(t, Options{}, saved), text)
		}
	}
}

const commonText = `192.0.2.7 - - [2026-03-14T12:00:05+00:00] "GET /a HTTP/1.1" 304 - "-" "curl/8"`

func TestWhatACollectorPutsBeforeALineChangesNothing(t *testing.T) {
	for _, prefix := range []string{
		"2026-03-14T12:00:06.1Z ", "2026-03-14T12:00:06.1Z stdout F ", "[pod/gateway-1/proxy] ", "proxy-1  | ", "Mar 14 12:00:06 web1 proxy[17]: ",
	} {
		for _, line := range []string{envoyText, istioText, vhostText, commonText} {
			require.Equal(t, readOne(t, Options{}, line), readOne(t, Options{}, prefix+line), prefix+line)
		}
	}
}

func TestForwardedForInPlaceOfTheAddress(t *testing.T) {
	for _, list := range []string{"203.0.113.9, ", "198.51.100.1,203.0.113.9,"} {
		require.Equal(t, readOne(t, Options{}, commonText), readOne(t, Options{}, list+commonText))
		require.Equal(t, "203.0.113.9", readOne(t, with(t, "trusted_hops: 1"), list+commonText).Address.String())
	}
}

func TestSettingsApplyAsTheyDoLive(t *testing.T) {
	const nginx = `10.0.0.1 - jo smith [14/Mar/2026:12:00:05 +0000] "GET /caf\xC3\xA9/x HTTP/1.1" 200 1 "-" "-" "198.51.100.1, 203.0.113.9"`
	options := with(t, `{key: {from: [basic], secret: pepper}, trusted_hops: 1, routes: ["/café/{item}"]}`)
	request := readOne(t, options, nginx)
	require.Equal(t, options.Filter.Fingerprint("jo smith"), request.Key)
	require.Equal(t, "203.0.113.9", request.Address.String())
	require.Equal(t, "/café/{item}", request.Route)
	require.Equal(t, "203.0.113.9", readOne(t, options, envoyText).Address.String())

	require.Equal(t, "orders", readOne(t, Options{}, strings.TrimSuffix(istioText, "-")+"orders").Route)
	require.Equal(t, plain.Fingerprint("u1"), readOne(t, with(t, `key: {from: "jwt:sub"}`), `{"time":1,"jwt":{"sub":"u1"}}`).Key)
	require.Equal(t, plain.Fingerprint("192.0.2.7"), readOne(t, with(t, `key: {from: ip}`), "time,key,ip\n1,k,192.0.2.7").Key)

	named := Options{Columns: map[string]string{"time": "Seen at", "key": "client.token"}}
	require.Equal(t, plain.Fingerprint("k"), readOne(t, named, `{"seen_at":1,"key":"other","client":{"token":"k"}}`).Key)
}

func TestLinesThatAreNotHTTPStillCountForTheirAddress(t *testing.T) {
	for _, line := range []string{`\x16\x03\x01`, `-`, ``, `t3 12.1.2\n`, `\" 200 \\`} {
		request := readOne(t, Options{}, `192.0.2.7 - - [14/Mar/2026:12:00:05 +0000] "`+line+`" 400 0`)
		require.Equal(t, rules.Request{Time: noon, Stage: rules.Whole, Address: netip.MustParseAddr("192.0.2.7"), Status: 400}, request)
	}
}

func TestTimestampsAreOneKey(t *testing.T) {
	for _, text := range []string{"[0,1.25,45000]", "[\n 0,\n 1.25,\n 45000\n]\n", "0, 1.25, 45000\n", "0 1.25 45000", "45000\r\n0\r\n\r\n1.250\r\n", "time\n0\n1.25\n45000"} {
		requests, summary, err := readText(Options{}, text)
		require.NoError(t, err, text)
		require.Empty(t, summary.Skipped, text)
		var times []int64
		for _, request := range requests {
			times = append(times, request.Time)
			require.Equal(t, rules.Key(1), request.Key)
		}
		require.Equal(t, []int64{0, 1_250_000_000, 45_000_000_000_000}, times, text)
	}
}

func TestSpellingsOfATime(t *testing.T) {
	for _, text := range []string{
		"1773489605.25", "1773489605,25", "1773489605250", "1773489605250000", "1773489605250000000", "2026-03-14T17:30:05.25+05:30",
		"2026-03-14 13:00:05.250+01", "2026-03-14 12:00:05,25", "2026-03-14T07:00:05.25-0500", "2026/03/14 12:00:05.25 UTC", "14 Mar 2026 12:00:05.25",
	} {
		require.Equal(t, noon+250e6, readOne(t, Options{}, "time;key\n"+text+";k").Time, text)
	}
	require.Equal(t, noon, readOne(t, Options{Dates: MonthFirst}, "time,key\n3/14/2026 12:00:05 PM,k").Time)
	require.Equal(t, noon, readOne(t, Options{Dates: DayFirst}, "time,key\n14/03/2026 12:00:05,k").Time)
	require.Equal(t, int64(46095.5e9), readOne(t, Options{Dates: Seconds}, "time,key\n46095.5,k").Time)
}

func TestWhatCannotBeReadIsAnError(t *testing.T) {
	whole := gzipped(t, strings.Repeat(envoyText+"\n", 5000))
	for text, want := range map[string]string{
		"time,key\n01/02/2026 12:00:05,s3cret": "log: line 2: the date could have its day or its month first",
		"time,key\n46095.5,s3cret":             "log: line 2: the time could be a spreadsheet's count of days",
		"1,5\n2,5\n":                           "not a log that is known; it begins 0,0.",
		"key=s3cret at 12:00":                  "it begins x x 0:0.",
		"time,key\r1,s3cret\r":                 "bare carriage return",
		`[{"time":1}]`:                         "one JSON array",
		whole[:len(whole)-20]:                  "unexpected EOF",
	} {
		_, _, err := readText(Options{}, text)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "s3cret")
	}
	_, _, err := readText(Options{Columns: map[string]string{"colour": "t"}}, "")
	require.ErrorContains(t, err, `no field is called "colour"`)
	_, _, err = readText(Options{Format: CSV, Columns: map[string]string{"key": "token"}}, "time,key\n1,k")
	require.ErrorContains(t, err, "no column called token")
}

func TestSkippedLinesAreCountedAndShownWithoutTheirText(t *testing.T) {
	requests, summary, err := readText(Options{}, strings.Join([]string{
		"info\tstarting with s3cret", envoyText, `[2026-03-14T12:00:05.000Z] "- - -" 0 - 1 1 1 - "-" "-" "-" "-" "-"`,
		envoyText[:66], strings.Repeat("s3cret", maxLineBytes), "a", "b", strings.Replace(envoyText, "03-14", "13-14", 1), envoyText,
	}, "\n"))
	require.NoError(t, err)
	require.Len(t, requests, 2)
	require.Equal(t, []File{{"log", Envoy}}, summary.Files)
	require.EqualValues(t, 7, summary.SkippedLines())
	require.Equal(t, Skipped{string(errNotEnvoy), 4, []string{"log:1 x\tx x x", `log:4 [x:0:x] "x /x/x/x x`, "log:6 x"}}, summary.Skipped[0])
	require.True(t, slices.ContainsFunc(summary.Skipped, func(s Skipped) bool { return slices.Equal(s.Samples, []string{"log:5"}) }))
	require.NotContains(t, fmt.Sprint(summary), "s3c")
}

func TestAProxysOwnMessagesAreNotRequests(t *testing.T) {
	requests, summary, err := readText(Options{}, `{"level":"info","time":"2026-03-14T12:00:00Z","msg":"ready"}`+"\n"+`{"time":1,"msg":"served","key":null}`)
	require.NoError(t, err)
	require.Len(t, requests, 1)
	require.Equal(t, string(errMessage), summary.Skipped[0].Reason)
}

var seeds = []string{envoyText, istioText, vhostText, istioObject, "[1,2.5]", "date;time;key\n1.2.2026;3:04:05;k", "17734896052500000"}

func FuzzLine(f *testing.F) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	layout, err := newLayout(Options{Filter: plain, Needs: everything})
	require.NoError(f, err)
	parsers, requests := []func(string, entry) error{layout.envoyLine, layout.commonLine, newObjects(layout).line, timestamp}, newConverter(layout)
	f.Fuzz(func(t *testing.T, line string) {
		require.Regexp(t, `^[x0 \t\[\]{}":;,/]*$`, outline(line))
		for _, parse := range parsers {
			if found := make(entry, len(layout.columns)); parse(line, found) == nil {
				read, _ := requests.convert(found)
				require.GreaterOrEqual(t, read.time, int64(0))
			}
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []Format{"", Envoy, Common, JSON, CSV, Timestamps} {
			requests, _, _ := readText(Options{Format: format}, text)
			var last int64
			for _, request := range requests {
				require.GreaterOrEqual(t, request.Time, last)
				require.NotContains(t, request.Route+request.Path, "?")
				last = request.Time
			}
		}
	})
}
