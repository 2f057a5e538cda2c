package main

import (
	"fmt"
	"io"
	"os"

	"github.com/ratewatch/ratewatch/alerts/backtest"
	"github.com/ratewatch/ratewatch/internal/strict"
)

const maxCasesBytes = 4 << 20

type testCommand struct {
	Files []string `arg:"" name:"cases" help:"YAML files of cases."`
	reporting
}

type testReport struct {
	Passed int          `json:"passed"`
	Failed int          `json:"failed"`
	Cases  []caseResult `json:"cases"`
}

type caseResult struct {
	File string `json:"file"`
	backtest.Result
}

func (c *testCommand) Run(app *app) error {
	report, err := c.run(app)
	if err != nil {
		return err
	}
	if c.JSON {
		err = writeJSON(app.stdout, report)
	} else {
		report.print(app.stdout)
	}
	if report.Failed > 0 {
		return fmt.Errorf("%d of %d cases failed", report.Failed, len(report.Cases))
	}
	return err
}

func (c *testCommand) run(app *app) (report testReport, err error) {
	setup, reader, err := backtestSetup(app, nil)
	if err != nil {
		return report, err
	}
	for _, path := range c.Files {
		suite, err := loadCases(path)
		if err != nil {
			return report, err
		}
		for i := range suite.Cases {
			if err := app.ctx.Err(); err != nil {
				return report, err
			}
			result := suite.Cases[i].Run(setup, reader)
			if report.Cases = append(report.Cases, caseResult{path, result}); len(result.Failures) > 0 {
				report.Failed++
			} else {
				report.Passed++
			}
		}
	}
	return report, nil
}

func loadCases(path string) (*backtest.Suite, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxCasesBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxCasesBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d MiB", path, maxCasesBytes>>20)
	}
	var suite backtest.Suite
	if err := strict.Decode(text, &suite, nil); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &suite, nil
}

func (r *testReport) print(to io.Writer) {
	for _, result := range r.Cases {
		verdict := "ok  "
		if len(result.Failures) > 0 {
			verdict = "FAIL"
		}
		fmt.Fprintf(to, "%s %s: %s\n", verdict, result.File, result.Name)
		for _, failure := range result.Failures {
			fmt.Fprintln(to, "      ", failure)
		}
	}
	fmt.Fprintf(to, "%d passed, %d failed.\n", r.Passed, r.Failed)
}
