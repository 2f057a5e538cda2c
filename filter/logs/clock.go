package logs

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Dates settles what a time means where its text cannot.
type Dates string

// The meanings. With none, an ambiguous time is an error.
const (
	DayFirst   Dates = "day-first"
	MonthFirst Dates = "month-first"
	Seconds    Dates = "seconds" // and not a spreadsheet's days
)

// UnmarshalText reads a meaning.
func (d *Dates) UnmarshalText(text []byte) error {
	if *d = Dates(text); *d != DayFirst && *d != MonthFirst && *d != Seconds {
		return fmt.Errorf("want %s, %s or %s", DayFirst, MonthFirst, Seconds)
	}
	return nil
}

const (
	errTime = badLine("no time that can be read: want RFC 3339 or seconds since 1970")
	// maxSeconds is the year 2200, which leaves nanoseconds room for any window.
	maxSeconds = 7_258_118_400
)

var (
	errDateOrder = errors.New("the date could have its day or its month first: say which with --dates day-first or --dates month-first")
	errSerial    = errors.New("the time could be a spreadsheet's count of days: save it as a date with seconds, or say --dates seconds")

	plainLayouts = slices.Concat(
		[]string{time.RFC3339, "02/Jan/2006:15:04:05 -0700", time.RFC1123Z, "Mon, 02 Jan 2006 15:04:05 GMT"},
		withClocks("2006-01-02T", "2006-01-02 ", "2006/01/02 ", "2.1.2006 ", "2 Jan 2006 ", "2 January 2006 ", "Jan 2, 2006 "),
	)
	slashLayouts = map[Dates][]string{DayFirst: withClocks("2/1/2006 "), MonthFirst: withClocks("1/2/2006 ")}
)

// withClocks leaves out the names of zones, which Go would quietly read as UTC.
func withClocks(dates ...string) (layouts []string) {
	for _, date := range dates {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " -0700 MST"} {
			layouts = append(layouts, date+"15:04:05"+zone)
		}
		layouts = append(layouts, date+"3:04:05 PM")
	}
	return layouts
}

// clock reads the times of one file. One without a zone is UTC.
type clock struct {
	dates    Dates
	layout   string // the last that worked
	lastText []byte // busy logs repeat a time
	last     int64
	checked  bool
}

// checkSerial refuses a file whose first time is a number that a spreadsheet would show as a recent date.
func (c *clock) checkSerial(text string) error {
	if c.checked {
		return nil
	}
	c.checked = true
	if days, err := strconv.ParseFloat(text, 64); err == nil && days > 40_000 && days < 60_000 && c.dates != Seconds {
		return errSerial
	}
	return nil
}

// parse gives Unix nanoseconds.
func (c *clock) parse(text string) (int64, error) {
	if text != "" && text == string(c.lastText) {
		return c.last, nil
	}
	when, ok := number(text)
	if !ok {
		date, err := c.date(text)
		if err != nil {
			return 0, err
		}
		if date.Unix() < 0 || date.Unix() > maxSeconds {
			return 0, errTime
		}
		when = date.UnixNano()
	}
	c.lastText, c.last = append(c.lastText[:0], text...), when
	return when, nil
}

func (c *clock) date(text string) (time.Time, error) {
	const maxLength = 48
	if len(text) > maxLength || strings.Count(text, ":") < 2 {
		return time.Time{}, errTime
	}
	if date, err := time.ParseInLocation(c.layout, text, time.UTC); err == nil {
		return date, nil
	}
	for _, layout := range slices.Concat(plainLayouts, slashLayouts[c.dates]) {
		if date, err := time.ParseInLocation(layout, text, time.UTC); err == nil {
			c.layout = layout
			return date, nil
		}
	}
	if day, _, _ := strings.Cut(text, " "); slashLayouts[c.dates] == nil &&
		strings.Count(day, "/") == 2 && strings.Trim(day, "0123456789/") == "" && strings.IndexByte(day, '/') <= 2 {
		return time.Time{}, errDateOrder
	}
	return time.Time{}, errTime
}

// number reads seconds exactly, which a float would not. A number too large to be seconds since 1970 is
// milliseconds, microseconds or nanoseconds.
func number(text string) (nanoseconds int64, ok bool) {
	const epochDigits = 10
	digits := 0
	for digits < len(text) && isDigit(text[digits]) {
		digits++
	}
	whole, fraction := text[:digits], text[digits:]
	// A comma after a short number might part thousands.
	if len(fraction) > 0 && (fraction[0] == '.' || fraction[0] == ',' && digits >= epochDigits) {
		fraction = fraction[1:]
	} else if fraction != "" {
		return 0, false
	}
	unit := int64(time.Second)
	for ; digits > epochDigits && unit > 1; digits -= 3 {
		unit /= 1000
	}
	count, err := strconv.ParseInt(whole, 10, 64)
	if err != nil && (whole != "" || fraction == "") || count > maxSeconds*(int64(time.Second)/unit) {
		return 0, false
	}
	nanoseconds = count * unit
	for i := range len(fraction) {
		if !isDigit(fraction[i]) {
			return 0, false
		}
		unit /= 10
		nanoseconds += int64(fraction[i]-'0') * unit
	}
	return nanoseconds, true
}
