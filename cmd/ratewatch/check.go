package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/config"
)

type checkCommand struct {
	File string `arg:"" optional:"" help:"The configuration file, if --config does not name it."`
	JSON bool   `help:"Print JSON."`
}

type checkReport struct {
	OK    bool          `json:"ok"`
	Error string        `json:"error,omitempty"`
	Rules []checkedRule `json:"rules,omitempty"`
}

type checkedRule struct {
	Name   string     `json:"name"`
	Alerts string     `json:"alerts"`
	Lane   rules.Lane `json:"lane"`
	Notify []string   `json:"notify"`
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
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", rule.Name, rule.Alerts, rule.Lane, cmp.Or(strings.Join(rule.Notify, ", "), "only the log and console"))
	}
	return table.Flush()
}

func check(path string) (report checkReport, err error) {
	ready, err := config.Prepare(path)
	if err != nil {
		return report, err
	}
	engine := rules.NewEngine(rules.Options{MaxSubjects: 2})
	engine.Load(ready.File)
	for _, rule := range engine.Rules() {
		for _, check := range rule.Checks {
			notify := append([]string{}, ready.Notify(check)...)
			report.Rules = append(report.Rules, checkedRule{check.Rule, rule.Describe(check), check.Lane, notify})
		}
	}
	report.OK = true
	return report, nil
}
