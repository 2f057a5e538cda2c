package watchlist

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	roundedID     = regexp.MustCompile(`^\d[.,]\d+E\+\d\d$`)
	decimalID     = regexp.MustCompile(`^(\d+)[.,]0+$`)
	loneMark      = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}[.,]\d{3}$`)
	commaGrouped  = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$`)
	dotGrouped    = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$`)
	quotedDecimal = regexp.MustCompile(`"-?[\d.]+,\d\d?"`)
	spacers       = strings.NewReplacer(" ", "", "\u00a0", "", "\u202f", "", "'", "", "\u2212", "-")
)

// row reads cells as people spell them, and keeps a fault for the end.
type row struct {
	cells       []string
	spreadsheet bool
	err         error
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

// checkBareID refuses an id that a program may have taken for a number, and given decimals.
func checkBareID(id string) error {
	if !strings.HasSuffix(id, "0") || !strings.ContainsAny(id, ".,") {
		return nil
	}
	if parts := decimalID.FindStringSubmatch(id); parts != nil {
		return fmt.Errorf("id is %s, which may be %s saved as a decimal: write %[2]s, or to keep the zeros, put the id in quotes in JSON Lines", id, parts[1])
	}
	return nil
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
	if err != nil || r.unclear(text) {
		if value, err = strconv.ParseFloat(r.respell(cell, spacers.Replace(text)), 64); err != nil {
			r.fail(cell, "must be a plain number, such as 3999 or 39.99")
		}
	}
	return &value
}

// unclear spots a lone mark before three digits, which shows thousands in one country and decimals in the next.
func (r *row) unclear(text string) bool {
	mark := len(text) - 4
	return mark > 0 && (text[mark] == ',' || text[mark] == '.' && r.spreadsheet) && loneMark.MatchString(text)
}

// respell drops the marks between thousands, and makes a decimal comma a point.
func (r *row) respell(cell int, text string) string {
	switch {
	case r.unclear(text):
		whole, part := text[:len(text)-4], text[len(text)-3:]
		r.fail(cell, fmt.Sprintf("is %s, which may mean %[2]s%[3]s or %[2]s.%[3]s0: write one of those", text, whole, part))
	case commaGrouped.MatchString(text):
		text = strings.ReplaceAll(text, ",", "")
	case dotGrouped.MatchString(text) && !loneMark.MatchString(text):
		text = strings.ReplaceAll(text, ".", "")
	}
	return strings.Replace(text, ",", ".", 1)
}
