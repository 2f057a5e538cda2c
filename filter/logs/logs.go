// Package logs reads access logs and lists of timestamps as requests in time order, with the keys, routes
// and addresses that the same traffic would have had live.
package logs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
)

const (
	// MaxFiles is how many logs can be merged.
	MaxFiles = 1000
	// maxSamples is how many skipped lines are shown for each reason.
	maxSamples = 3
)

// Input is one log, plain or compressed with gzip.
type Input struct {
	Name string
	io.Reader
}

// Options say how to read logs.
type Options struct {
	Filter *filter.Filter
	Needs  rules.Needs
	Format Format // empty: recognised from each file's first lines
	Dates  Dates
	// Columns gives the log's own name for a field, such as time or key, in CSV and JSON.
	Columns map[string]string
}

// Summary says what was read, and what was not.
type Summary struct {
	Files   []File
	Skipped []Skipped
}

// File is an input and the format that it was read in.
type File struct {
	Name   string `json:"name"`
	Format Format `json:"format"`
}

// Skipped counts the lines left out for one reason.
type Skipped struct {
	Reason string `json:"reason"`
	Lines  int64  `json:"lines"`
	// Samples say where the first few are. They show a line's punctuation and none of its text.
	Samples []string `json:"samples"`
}

// SkippedLines counts the lines left out for any reason.
func (s Summary) SkippedLines() (lines int64) {
	for _, skipped := range s.Skipped {
		lines += skipped.Lines
	}
	return lines
}

// skips are in the order of each reason's first line.
type skips []Skipped

func (s *skips) of(reason string) *Skipped {
	at := slices.IndexFunc(*s, func(known Skipped) bool { return known.Reason == reason })
	if at < 0 {
		at, *s = len(*s), append(*s, Skipped{Reason: reason})
	}
	return &(*s)[at]
}

func (s *skips) add(reason error, sample func() string) {
	skipped := s.of(reason.Error())
	if skipped.Lines++; len(skipped.Samples) < maxSamples {
		skipped.Samples = append(skipped.Samples, sample())
	}
}

func (s *skips) merge(others skips) {
	for _, other := range others {
		skipped := s.of(other.Reason)
		skipped.Lines += other.Lines
		skipped.Samples = append(skipped.Samples, other.Samples[:min(len(other.Samples), maxSamples-len(skipped.Samples))]...)
	}
}

// Read gives every request of the inputs to visit, earliest first, whatever order the inputs come in.
// The request is reused, but its strings may be kept.
func Read(ctx context.Context, inputs []Input, options Options, visit func(*rules.Request)) (Summary, error) {
	return read(ctx, inputs, options, &merger{visit: visit, least: minHeld, most: maxHeld})
}

func read(ctx context.Context, inputs []Input, options Options, m *merger) (Summary, error) {
	if len(inputs) > MaxFiles {
		return Summary{}, fmt.Errorf("more than %d files: join some first", MaxFiles)
	}
	layout, err := newLayout(options)
	if err != nil {
		return Summary{}, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The order of names settles ties between files, so that the order of arguments cannot.
	inputs = slices.SortedStableFunc(slices.Values(inputs), func(a, b Input) int { return cmp.Compare(a.Name, b.Name) })
	feeds := make([]*feed, len(inputs))
	for i, input := range inputs {
		feeds[i] = startFeed(ctx, input, layout)
	}
	if err := m.merge(ctx, feeds); err != nil {
		return Summary{}, err
	}
	summary := Summary{Skipped: m.skips}
	for _, f := range feeds {
		summary.Files = append(summary.Files, File{f.name, f.format})
	}
	return summary, nil
}
