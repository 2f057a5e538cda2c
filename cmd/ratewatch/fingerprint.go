package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/table"
)

type fingerprintCommand struct {
	Keys []string `arg:"" optional:"" name:"key" help:"Keys. Without any, they are read from standard input, one a line, which keeps them out of the shell's history."`
	JSON bool     `help:"Print one JSON object a line."`
}

// Run prints a line for each line, blank ones too, so that the output can be pasted beside a column of keys.
func (c *fingerprintCommand) Run(app *app) error {
	settings, err := app.config()
	if err != nil {
		return err
	}
	keys := table.Text(app.stdin)
	if len(c.Keys) > 0 && c.Keys[0] != "-" {
		keys = strings.NewReader(strings.Join(c.Keys, "\n"))
	}
	format := "%s\n"
	if c.JSON {
		format = `{"fingerprint": %q}` + "\n"
	}
	reader, lines, out := filter.New(settings.Filter), bufio.NewScanner(keys), bufio.NewWriter(app.stdout)
	line := 1
	for ; lines.Scan(); line++ {
		shown := ""
		if key := reader.Fingerprint(filter.Bare(lines.Text())); key != 0 {
			shown = key.String()
		}
		fmt.Fprintf(out, format, shown)
	}
	if err := lines.Err(); err != nil {
		return errors.Join(out.Flush(), fmt.Errorf("line %d: %w", line, err))
	}
	return out.Flush()
}
