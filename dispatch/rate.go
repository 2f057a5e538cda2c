package dispatch

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const maxRateCount = 1_000_000

// Rate is a number of messages in a second, a minute or an hour, written 100/s, 20/m or 500/h.
// The zero value sets no limit of its own.
type Rate struct {
	Count int
	Per   time.Duration
}

var rateUnits = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour,
}

// UnmarshalText reads a rate such as 100/s.
func (r *Rate) UnmarshalText(text []byte) error {
	number, unit, _ := strings.Cut(strings.ToLower(string(text)), "/")
	count, err := strconv.Atoi(strings.ReplaceAll(strings.TrimSpace(number), "_", ""))
	per, known := rateUnits[strings.TrimSpace(unit)]
	if err != nil || !known || count < 1 || count > maxRateCount {
		return fmt.Errorf("%q is not a rate: write a whole number from 1 to %d and a unit, such as 100/s, 20/m or 500/h", text, maxRateCount)
	}
	*r = Rate{Count: count, Per: per}
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// String is empty for the zero value.
func (r Rate) String() string {
	switch {
	case r.Count == 0:
		return ""
	case r.Per == time.Hour:
		return fmt.Sprintf("%d/h", r.Count)
	case r.Per == time.Minute:
		return fmt.Sprintf("%d/m", r.Count)
	default:
		return fmt.Sprintf("%d/s", r.in(time.Second))
	}
}

// in counts the messages that fit in a span of time.
func (r Rate) in(span time.Duration) int {
	return int(int64(r.Count) * int64(span) / int64(r.Per))
}
