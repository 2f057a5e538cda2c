package watchlist

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	roundedID = regexp.MustCompile(`^\d[.,]\d+E\+\d\d$`)
	// A lone comma before three digits marks thousands in one country and decimals in the next.
	ambiguous    = regexp.MustCompile(`^[-+]?[1-9]\d{0,2},\d{3}$`)
	commaGrouped = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$`)
	dotGrouped   = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$`)
	spacers      = strings.NewReplacer(" ", "", "\u00a0", "", "\u202f", "", "'", "", "\u2212", "-")
)

// row reads cells as people spell them, and keeps a fault for the end.
type row struct {
	cells []string
	err   error
}

func (r *row) fail(cell int, problem string) {
	if r.err == nil {
		r.err = fmt.Errorf("%s %s", columns[cell].Name, problem)
	}
}

func (r *row) id() string {
	id := r.cells[cellID]
	if strings.Contains(id, "E+") && roundedID.MatchString(id) {
		r.fail(cellID, "is "+id+", as a spreadsheet rounds a long number: format the column as text and fill it again")
	}
	return id
}

func (r *row) flag(cell int) bool {
	switch strings.ToLower(r.cells[cell]) {
	case "true", "t", "yes", "y", "on", "x", "1":
		return true
	case "", "false", "f", "no", "n", "off", "0":
	default:
		r.fail(cell, "must be true or false")
	}
	return false
}

func (r *row) number(cell int) *float64 {
	text := r.cells[cell]
	if text == "" {
		return nil
	}
	if cell == cellPercent {
		text = strings.TrimSuffix(text, "%")
	}
	value, err := strconv.ParseFloat(text, 64)
	if err == nil {
		return &value
	}
	switch text = spacers.Replace(text); {
	case ambiguous.MatchString(text):
		r.fail(cell, fmt.Sprintf("is %s, which may mean %s or %s: write one of those", text, strings.Replace(text, ",", "", 1), strings.Replace(text, ",", ".", 1)))
	case commaGrouped.MatchString(text):
		text = strings.ReplaceAll(text, ",", "")
	case dotGrouped.MatchString(text) && (strings.Contains(text, ",") || strings.Count(text, ".") > 1):
		text = strings.ReplaceAll(text, ".", "")
	}
	if value, err = strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64); err != nil {
		r.fail(cell, "must be a plain number, such as 3999 or 39.99")
	}
	return &value
}
