// Package inert keeps other people's text from acting on the message or terminal that shows it.
package inert

import (
	"strings"
	"unicode"
)

// Line blanks whatever would break a line, move the cursor or reorder letters.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r > unicode.MaxASCII && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			return ' '
		}
		return r
	}, text)
}
