package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/ratewatch/ratewatch/alerts/backtest"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/logs"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/api"
)

type backtestCommands struct {
	Replay  replayCommand  `cmd:"" help:"Show who would have alerted in access logs."`
	Suggest suggestCommand `cmd:"" help:"Propose thresholds, from logs or from the running server."`
	Test    testCommand    `cmd:"" help:"Check that the traffic in YAML cases gives their alerts."`
}

// backtestSetup loads the configuration. With a grouping, every rule that can counts by it.
func backtestSetup(app *app, per []rules.Dimension) (backtest.Setup, *filter.Filter, error) {
	cfg, err := app.config()
	if err != nil {
		return backtest.Setup{}, nil, err
	}
	if len(per) > 0 {
		regroup(app, cfg.Rules, per)
		if err := cfg.Validate(); err != nil {
			return backtest.Setup{}, nil, fmt.Errorf("with --per: %w", err)
		}
	}
	file, err := cfg.EngineFile()
	return backtest.Setup{
		File: file, MaxSubjects: cfg.MaxSubjects, MaxOpen: cfg.MaxOpenAlerts,
		Channels: func(check *rules.Check) int { return len(cfg.Notify(check)) },
	}, filter.New(cfg.Filter), err
}

// regroup leaves a rule that cannot count so, such as distinct networks per address, so that the others can be tried.
func regroup(app *app, list rules.List, per []rules.Dimension) {
	for i, rule := range list {
		if rule.Per = per; rule.Validate() == nil {
			list[i] = rule
		} else {
			fmt.Fprintf(app.stderr, "Rule %s cannot count by %s, so it keeps its own per.\n", rule.Name, rule.Grouping())
		}
	}
}

type replayCommand struct {
	logFlags
	Exact   bool `help:"Also compare the rings, and the weighted blend of two windows, with an exact count."`
	Details bool `help:"List every alert. With --json, add the alerts, lanes and skipped lines."`
	reporting
}

type replayReport struct {
	Requests      int64                 `json:"requests"`
	Skipped       int64                 `json:"skipped"`
	Notifications int64                 `json:"notifications"`
	Rules         []backtest.RuleReport `json:"rules"`
	Exact         []backtest.Accuracy   `json:"exact,omitempty"`
	Details       *replayDetails        `json:"details,omitempty"`
}

type replayDetails struct {
	Alerts   []backtest.Alert      `json:"alerts,omitempty"`
	Lanes    []backtest.LaneReport `json:"lanes"`
	Files    []logs.File           `json:"files"`
	Skipped  []logs.Skipped        `json:"skipped,omitempty"`
	Warnings []string              `json:"warnings,omitempty"`
}

// listedAlerts fit on a screen.
const listedAlerts = 20

func (c *replayCommand) Run(app *app) error {
	setup, reader, err := backtestSetup(app, c.Per)
	if err != nil {
		return err
	}
	options := backtest.Options{Listed: listedAlerts, Exact: c.Exact}
	if c.Details {
		options.Listed = backtest.MaxListed
	}
	var read logs.Summary
	report, err := backtest.Replay(setup, c.traffic(app, reader, &read), options)
	if err != nil {
		return err
	}
	defer warn(app, read, report.Warnings) // last, where a terminal leaves it in sight
	if !c.JSON {
		_, err := io.WriteString(app.stdout, report.String())
		return err
	}
	out := replayReport{report.Requests, read.SkippedLines(), report.Notifications, report.Rules, report.Accuracy, nil}
	if c.Details {
		out.Details = &replayDetails{report.Alerts, report.Lanes, read.Files, read.Skipped, report.Warnings}
	}
	return writeJSON(app.stdout, out)
}

type suggestCommand struct {
	logFlags
	AlertsPerDay float64 `default:"5" placeholder:"N" help:"The most alerts that each rule should give in a day (default: 5)."`
	reporting
}

func (c *suggestCommand) Run(app *app) error {
	if !(c.AlertsPerDay >= 0) { // which also refuses NaN
		return fmt.Errorf("--alerts-per-day is %v: want 0 or more", c.AlertsPerDay)
	}
	var read logs.Summary
	surveys, warnings, err := c.surveys(app, &read)
	if err != nil {
		return err
	}
	defer warn(app, read, warnings)
	suggestions := backtest.Suggest(surveys, c.AlertsPerDay)
	if c.JSON {
		return writeJSON(app.stdout, struct {
			Rules []backtest.Suggestion `json:"rules"`
		}{suggestions})
	}
	for i := range suggestions {
		_, failed := fmt.Fprintln(app.stdout, &suggestions[i])
		err = cmp.Or(err, failed)
	}
	return err
}

func (c *suggestCommand) surveys(app *app, read *logs.Summary) ([]rules.Survey, []string, error) {
	if len(c.Files) == 0 {
		return c.askServer(app)
	}
	setup, reader, err := backtestSetup(app, c.Per)
	if err != nil {
		return nil, nil, err
	}
	return backtest.Survey(setup, c.traffic(app, reader, read))
}

func (c *suggestCommand) askServer(app *app) ([]rules.Survey, []string, error) {
	const otherwise = "to use a log, name it, or give - for standard input"
	if len(c.Per)+len(c.Column)+len(c.Format)+len(c.Dates) > 0 {
		return nil, nil, errors.New("--per, --format, --column and --dates are for logs; " + otherwise)
	}
	var surveys []rules.Survey
	client, err := app.client()
	if err == nil {
		surveys, err = api.Get[[]rules.Survey](app.ctx, client, "/v1/survey", nil)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("asking the running server (%s): %w", otherwise, err)
	}
	return surveys, []string{fmt.Sprintf("This is what the server at %s has seen; %s.", client.URL, otherwise)}, nil
}
