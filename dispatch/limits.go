package dispatch

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits that callers meet.
const (
	MaxPayload = 64 << 10 // bytes in a publication's payload
	MaxPage    = 1000     // items in one page of a list
)

const (
	maxTopic    = 512
	maxName     = 256
	maxText     = 2048
	maxNumber   = 64
	maxLabels   = 32
	maxDetail   = 500
	maxSilences = 1000
	defaultPage = 100
)

func pageSize(limit int) int { return min(cmp.Or(max(limit, 0), defaultPage), MaxPage) }

// checkName never quotes the text, which may be a secret or an address that holds one.
func checkName(field, text string, limit int) error {
	switch {
	case text == "":
		return refuse(ErrInvalid, "%s is missing", field)
	case len(text) > limit:
		return refuse(ErrInvalid, "%s has %d bytes, and the limit is %d", field, len(text), limit)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl):
		return refuse(ErrInvalid, "%s must be UTF-8 text without control characters", field)
	case strings.TrimSpace(text) != text:
		return refuse(ErrInvalid, "%s must not begin or end with a space", field)
	}
	return nil
}

// checkGiven checks texts that select rows, where empty means any.
func checkGiven(field string, texts ...string) error {
	for _, text := range texts {
		if text == "" {
			continue
		}
		if err := checkName(field, text, maxTopic); err != nil {
			return err
		}
	}
	return nil
}

func checkLabels(field string, labels map[string]string) error {
	if len(labels) > maxLabels {
		return refuse(ErrInvalid, "there are %d %ss, and the limit is %d", len(labels), field, maxLabels)
	}
	for name, value := range labels {
		if err := cmp.Or(checkName("a "+field+"'s name", name, maxName), checkName(field+" "+name, value, maxTopic)); err != nil {
			return err
		}
	}
	return nil
}

// storable makes text from outside fit for both databases.
func storable(text string, limit int) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), limit)], "\x00", ""), "")
}

// number gives nil for anything but a finite number.
func number(text string) *float64 {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !finite(&value) {
		return nil
	}
	return &value
}

func finite(value *float64) bool {
	return value == nil || !math.IsNaN(*value) && !math.IsInf(*value, 0)
}
