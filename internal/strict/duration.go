package strict

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time written with its unit, such as 100ms, 1m30s or 7d.
type Duration time.Duration

// maxDays keeps sums of durations far from overflow.
const maxDays = 3650

// UnmarshalText reads a duration that is not negative.
func (d *Duration) UnmarshalText(text []byte) error {
	spelled := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	parsed, err := time.ParseDuration(spelled)
	if number, ok := strings.CutSuffix(spelled, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		parsed = time.Duration(min(days, maxDays+1)) * 24 * time.Hour
	}
	if err != nil || parsed < 0 || parsed > maxDays*24*time.Hour {
		return fmt.Errorf("%q is not a duration: write a number and a unit, such as 500ms, 10s, 5m, 1h or 7d", text)
	}
	*d = Duration(parsed)
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// String leaves out trailing zero units: 1m rather than 1m0s.
func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Std gives the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }
