package dispatch

import (
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestRates(t *testing.T) {
	for text, expected := range map[string]string{"100/s": "100/s", "10_000 / SEC": "10000/s", "20/min": "20/m", "5/hour": "5/h"} {
		var rate Rate
		require.NoError(t, rate.UnmarshalText([]byte(text)))
		require.Equal(t, expected, rate.String())
	}
	for _, text := range []string{"", "100", "0/s", "-1/s", "1.5/s", "1/d", "1000001/s"} {
		require.ErrorContains(t, new(Rate).UnmarshalText([]byte(text)), "such as 100/s", text)
	}
}

func FuzzRate(f *testing.F) {
	f.Add("100/s")
	f.Add("1_000_000 / Hour")
	f.Fuzz(func(t *testing.T, text string) {
		var rate, again Rate
		if rate.UnmarshalText([]byte(text)) == nil {
			require.NoError(t, again.UnmarshalText([]byte(rate.String())))
			require.Equal(t, rate, again)
		}
	})
}

func FuzzMatches(f *testing.F) {
	for _, seed := range [][2]string{{"sku.*", "sku.42"}, {"route.*", "route./v1/{id}"}, {"a*a", "a"}, {"*b*b", "abb"}, {"a", "ab"}, {"", ""}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		if utf8.ValidString(pattern) && utf8.ValidString(text) {
			expression := regexp.MustCompile(`(?s)^` + strings.Join(pluck(strings.Split(pattern, "*"), regexp.QuoteMeta), ".*") + `$`)
			require.Equal(t, expression.MatchString(text), matches(pattern, text))
		}
	})
}

func TestSettingsBlameTheirField(t *testing.T) {
	for text, topic := range map[string]TopicSettings{
		"topics[0].match: is missing":        {},
		"topics[0].policy: must be debounce": {Match: "*", Wait: 1},
		"topics[0].policy: must be epoch":    {Match: "*", Epoch: 1},
		"topics[0].max_wait":                 {Match: "*", Policy: Debounce, MaxWait: 1},
		"topics[0].epoch":                    {Match: "*", Policy: Epoch, Epoch: duration(1000 * time.Hour)},
	} {
		require.ErrorContains(t, (&Settings{Topics: []TopicSettings{topic}}).Validate(), text)
	}
	require.ErrorContains(t, (&ChannelSettings{Name: "on call"}).Validate(), "name: ")
	require.ErrorContains(t, (&ChannelSettings{Name: "oncall", Concurrency: -1}).Validate(), "concurrency: ")
	require.NoError(t, (&ChannelSettings{Name: "on-call"}).Validate())
	require.ErrorContains(t, new(Lane).UnmarshalText([]byte("fast")), "critical bulk low")
}
