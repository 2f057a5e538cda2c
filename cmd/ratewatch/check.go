package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/config"
	"github.com/ratewatch/ratewatch/server/status"
)

type checkCommand struct {
	File string `arg:"" optional:"" help:"The configuration file, if --config does not name it."`
	JSON bool   `help:"Print JSON."`
}

type checkReport struct {
	OK    bool          `json:"ok"`
	Error string        `json:"error,omitempty"`
	Rules []status.Rule `json:"rules,omitempty"`
}

func (c *checkCommand) Run(app *app) error {
	path := cmp.Or(c.File, app.configPath)
	report, err := check(path)
	if c.JSON {
		if err != nil {
			report.Error = err.Error()
		}
		return cmp.Or(err, writeJSON(app.stdout, report))
	}
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(app.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s is valid.\n\nRULE\tALERTS ON\tLANE\tNOTIFIES\n", cmp.Or(path, "The default configuration"))
	for _, rule := range report.Rules {
		for _, level := range rule.Levels {
			heard := level.Notify
			if level.Publish {
				heard = append(heard, "watchers")
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", rule.Name, level.AlertsOn, level.Lane, cmp.Or(strings.Join(heard, ", "), "only the log and console"))
		}
	}
	err = table.Flush()
	for _, rule := range report.Rules {
		for _, doubt := range rule.Doubts {
			fmt.Fprintln(app.stderr, doubt)
		}
	}
	return err
}

func check(path string) (report checkReport, err error) {
	ready, err := config.Prepare(path)
	if err != nil {
		return report, err
	}
	engine := rules.NewEngine(rules.Options{MaxSubjects: 2})
	engine.Load(ready.File)
	return checkReport{OK: true, Rules: status.DescribeRules(engine, ready.Notify, ready.Origin())}, nil
}
