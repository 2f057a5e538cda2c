package watchlist

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
)

func read(text string) (watchers []dispatch.Watcher, ignored []string, err error) {
	reader, err := NewReader(strings.NewReader(text), Defaults{Topic: "sku.42"})
	if err != nil {
		return nil, nil, err
	}
	for watcher, err := range reader.All() {
		if err != nil {
			return nil, nil, err
		}
		watchers = append(watchers, watcher)
	}
	return watchers, reader.Ignored(), nil
}

func TestEverySpellingGivesTheSameWatchers(t *testing.T) {
	want := []dispatch.Watcher{
		{Topic: "sku.42", ID: "7", Channel: "mail", Address: "w1@example.com", Below: new(3999.5), Percent: new(10.0)},
		{Topic: "sku.43", ID: "wø2", Channel: "hook", Address: "https://example.com/?a,b", Secret: "hush", Unsubscribed: true, Muted: true},
	}
	for _, text := range []string{
		"topic,id,channel,address,secret,muted,unsubscribed,below,percent,note\n" +
			",7,mail,w1@example.com,,,,3999.5,10\nsku.43,wø2,hook,\"https://example.com/?a,b\",hush,true,true,,,x\n",
		"\ufeffWatchers, March\r\n\r\nWatcher ID;Channel;Address;Below;Percent;Topic;Secret;Muted;Unsubscribed;note\r\n" +
			"7; mail ;w1@example.com;3.999,50;10 %;;;FALSE;no\r\n;;;\r\nwø2;hook;https://example.com/?a,b;;;sku.43;hush;Yes;1",
		"\ufeff\n" + `{"id":7,"channel":"mail","address":"w1@example.com","below":3999.5,"percent":"10%","muted":null,"note":{"a":[1]}}` + "\r\n\n" +
			`{"Topic":"sku.43","ID":"w\u00f82","channel":"hook","address":"https:\/\/example.com/?a,b","secret":"hush","muted":true,"unsubscribed":true}`,
	} {
		got, ignored, err := read(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, []string{"note"}, ignored)
	}
}

func TestNumbers(t *testing.T) {
	for text, want := range map[string]float64{
		"39.99": 39.99, "39,99": 39.99, "0,125": 0.125, "-5": -5, "\u22125": -5, "1e3": 1000,
		"1,234.5": 1234.5, "1.234,5": 1234.5, "1,234,567": 1234567, "1.234.567": 1234567, "1\u00a0234,5": 1234.5, "1'234": 1234,
	} {
		got, _, err := read("id;channel;address;above\na;b;c;" + text)
		require.NoError(t, err, text)
		require.Equal(t, want, *got[0].Above, text)
	}
}

func TestADotBeforeThreeDigitsIsADecimalPointOnlyWhereThatIsSure(t *testing.T) {
	for _, text := range []string{"id,channel,address,above\na,b,c,1.799", "id;channel;address;above\na;b;c;1.7990", `{"id":1,"channel":"b","above":1.799}`} {
		got, _, err := read(text)
		require.NoError(t, err)
		require.Equal(t, 1.799, *got[0].Above)
	}
	for _, text := range []string{"id;channel;address;above\na;b;c;12.000", "id,channel,address,above\na,b,c,12.000\nd,e,f,\"2,5\""} {
		_, _, err := read(text)
		require.ErrorContains(t, err, "line 2: above is 12.000, which may mean 12000 or 12.0000")
	}
}

func TestAnIDThatIsSurelyTextKeepsItsDecimals(t *testing.T) {
	for text, want := range map[string]string{`{"id":"1001.0","channel":"b"}`: "1001.0", "id,channel,address\n10.0.0.0,b,c": "10.0.0.0", "id,channel,address\n1.10,b,c": "1.10"} {
		got, _, err := read(text)
		require.NoError(t, err)
		require.Equal(t, want, got[0].ID)
	}
}

func TestABadRowIsNamedByItsLine(t *testing.T) {
	const csv, object = "id,channel,address,below,muted\n\na,b,hush\n", `{"id":"a","channel":"b","address":"hush"}` + "\n\n"
	for text, want := range map[string]string{
		"":                         "the file is empty",
		"id,channel\na,b":          "line 1: the header has no column called address",
		"id,address\na,hush":       "line 2: channel is missing",
		csv + `a,b,hush,"3,999"`:   "line 4: below is 3,999, which may mean 3999 or 3.9990",
		csv + "a,b,c,hush":         "line 4: below must be a plain number",
		csv + "a,b,c,,hush":        "line 4: muted must be true or false",
		csv + "a,b,c,,,hush":       "line 4: 6 cells",
		csv + "1.23457E+11,b,c":    "line 4: id is 1.23457E+11",
		csv + "1001.0,b,c":         "line 4: id is 1001.0, which may be 1001",
		csv + `"1001,00",b,c`:      "line 4: id is 1001,00, which may be 1001",
		object + `{"id":1001.0}`:   "line 3: id is 1001.0, which may be 1001",
		"[\n" + object + "]":       "one JSON list",
		object + `{"id":"hush`:     "line 3: not a JSON object",
		object + `"hush"`:          "line 3: not a JSON object",
		object + `{"id":["a"]}`:    "line 3: id must be a single value",
		object + "{\"id\":\xff}":   "line 3: the line is not UTF-8",
		object + `{"id":1,"ID":2}`: "line 3: id is given twice",

		object + `{"a":` + strings.Repeat("[", 1000): "line 3: the line has more than 64 opening brackets",
		object + strings.Repeat("x", 2<<20):          "line 3: the line is longer than 1 MiB",
	} {
		_, _, err := read(text)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hush")
	}
}

func FuzzRead(f *testing.F) {
	f.Add("id;channel;address;above;muted\na;b;c;1.234,5;x\n")
	f.Add(`{"id":1,"channel":"b","address":"\u00e9","percent":"1%","x":[{}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		watchers, _, _ := read(text)
		require.LessOrEqual(t, len(watchers), strings.Count(text, "\n")+1)
		for _, watcher := range watchers {
			require.NotEmpty(t, watcher.Channel)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	const count = 100_000
	for name, format := range map[string][2]string{
		"csv":   {"id,channel,address,below\n", "user-%d,hook,https://example.com/hooks/%[1]d,3999\n"},
		"jsonl": {"", `{"id":"user-%d","channel":"hook","address":"https://example.com/hooks/%[1]d","below":3999}` + "\n"},
	} {
		file := []byte(format[0])
		for i := range count {
			file = fmt.Appendf(file, format[1], i)
		}
		b.Run(name, func(b *testing.B) {
			for text := string(file); b.Loop(); {
				reader, err := NewReader(strings.NewReader(text), Defaults{Topic: "sku.42"})
				require.NoError(b, err)
				for _, err := range reader.All() {
					if err != nil {
						b.Fatal(err)
					}
				}
			}
			b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}
