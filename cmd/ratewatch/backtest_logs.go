package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/ratewatch/ratewatch/alerts/backtest"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/logs"
	"github.com/ratewatch/ratewatch/rules"
)

// logFlags are shared by the commands that read logs.
type logFlags struct {
	Files  []string          `arg:"" optional:"" name:"log" help:"Logs in any order, plain or gzip; - is standard input."`
	Per    []rules.Dimension `placeholder:"WHAT" help:"Count rules by key, route, ip or customer, in place of their own per."`
	Format logs.Format       `placeholder:"NAME" help:"envoy, common, json, csv or timestamps. By default each file's is recognised."`
	Column map[string]string `placeholder:"FIELD=NAME" help:"The CSV column or JSON member that holds a field, such as key=client_id."`
	Dates  logs.Dates        `placeholder:"MEANING" help:"For ambiguous times: day-first, month-first or seconds."`
}

// traffic reads the logs when it is called, and leaves an account of them in summary.
func (f *logFlags) traffic(app *app, reader *filter.Filter, summary *logs.Summary) backtest.Traffic {
	return func(needs rules.Needs, visit func(*rules.Request)) error {
		files, err := f.open(app)
		defer files.close()
		if err != nil {
			return err
		}
		bar := files.showProgress(app.stderr)
		found := false
		options := logs.Options{Filter: reader, Needs: needs, Format: f.Format, Dates: f.Dates, Columns: f.Column}
		*summary, err = logs.Read(app.ctx, files.inputs, options, func(r *rules.Request) { found = true; visit(r) })
		if bar.finish(); err == nil && !found {
			warn(app, *summary, nil)
			return errors.New("no request was found in the input")
		}
		return err
	}
}

type logFiles struct {
	inputs []logs.Input
	opened []*os.File
	infos  []os.FileInfo
	stream bool // whether any input's size is unknown
}

func (f *logFlags) open(app *app) (files *logFiles, err error) {
	files = &logFiles{}
	if len(f.Files) == 0 {
		if isTerminal(app.stdin) {
			return files, errors.New("name a log, or pipe one in")
		}
		f.Files = []string{"-"}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(f.Files))) {
		if name == "-" {
			files.inputs, files.stream = append(files.inputs, logs.Input{Name: "standard input", Reader: app.stdin}), true
		} else if err := files.add(name); err != nil {
			return files, err
		}
	}
	return files, nil
}

// add reads a file once however often it is named, as overlapping patterns or a link to the current log do.
func (l *logFiles) add(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	l.opened = append(l.opened, file)
	info, err := file.Stat()
	if err == nil && !slices.ContainsFunc(l.infos, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
		l.inputs, l.infos = append(l.inputs, logs.Input{Name: name, Reader: file}), append(l.infos, info)
		l.stream = l.stream || !info.Mode().IsRegular()
	}
	return err
}

func (l *logFiles) close() {
	for _, file := range l.opened {
		_ = file.Close()
	}
}

// showProgress has the inputs move a bar as they are read.
func (l *logFiles) showProgress(to io.Writer) progressBar {
	var size int64
	for _, info := range l.infos {
		size += info.Size()
	}
	if l.stream {
		size = 0
	}
	bar := newProgress(to, "Reading", size)
	for i := range l.inputs {
		l.inputs[i].Reader = io.TeeReader(l.inputs[i].Reader, bar)
	}
	return bar
}

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// warn tells of the lines that were skipped, and of whatever else limits the result.
func warn(app *app, read logs.Summary, warnings []string) {
	for _, skipped := range read.Skipped {
		fmt.Fprintf(app.stderr, "Skipped %s of the lines: %s.\n", humanize.Comma(skipped.Lines), skipped.Reason)
		for _, sample := range skipped.Samples {
			fmt.Fprintln(app.stderr, " ", sample)
		}
	}
	for _, warning := range warnings {
		fmt.Fprintln(app.stderr, warning)
	}
}
