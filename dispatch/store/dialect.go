package store

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/pressly/goose/v3"
)

// dialect is how one database spells the words that the package comment lists.
type dialect struct {
	name     string
	goose    goose.Dialect
	words    *strings.Replacer
	in       string
	texts    string
	probe    string
	argument string
	spelled  sync.Map
}

var (
	inWord    = regexp.MustCompile(`\{in (\$\d+)\}`)
	textsWord = regexp.MustCompile(`\{texts (\$\d+)\}`)
	probeWord = regexp.MustCompile(`\{probe (\w+) (\w+) ON ([^}]+)\}`)
	argument  = regexp.MustCompile(`\$\d+`)
)

func (d *dialect) spell(query string) string {
	if known, ok := d.spelled.Load(query); ok {
		return known.(string)
	}
	spelled := textsWord.ReplaceAllString(inWord.ReplaceAllString(d.words.Replace(query), d.in), d.texts)
	spelled = argument.ReplaceAllString(probeWord.ReplaceAllString(spelled, d.probe), d.argument)
	d.spelled.Store(query, spelled)
	return spelled
}

func (d *dialect) insert(insert Insert, rows int) string {
	type sized struct {
		Insert
		rows int
	}
	if known, ok := d.spelled.Load(sized{insert, rows}); ok {
		return known.(string)
	}
	values := strings.Repeat(","+insert.Row, rows)[1:]
	if d == postgres {
		parts := strings.Split(values, "?")
		for i := 1; i < len(parts); i++ {
			parts[i] = "$" + strconv.Itoa(i) + parts[i]
		}
		values = strings.Join(parts, "")
	}
	query := "INSERT INTO " + insert.Into + " VALUES " + values + " " + insert.Then
	d.spelled.Store(sized{insert, rows}, query)
	return query
}
