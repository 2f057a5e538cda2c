package telemetry

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
)

// LogSettings shape the log, which goes to standard error.
type LogSettings struct {
	// Level is the least severe level written: debug, info, warn or error. Default: info.
	Level Level `yaml:"level"`
	// Format is text or json. Default: text.
	Format Format `yaml:"format"`
}

// Both handlers escape line breaks and control characters, so a client's text cannot forge a line.
func (s LogSettings) handler(output io.Writer) slog.Handler {
	options := &slog.HandlerOptions{Level: slog.Level(s.Level)}
	if s.Format == formatJSON {
		return slog.NewJSONHandler(output, options)
	}
	return slog.NewTextHandler(output, options)
}

// Level is the severity of a log line. The zero value is info.
type Level slog.Level

var levels = map[string]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
}

// UnmarshalText reads a level's name.
func (l *Level) UnmarshalText(text []byte) error {
	level, known := levels[strings.ToLower(string(text))]
	if !known {
		return fmt.Errorf("%q is not a level: write debug, info, warn or error", text)
	}
	*l = Level(level)
	return nil
}

// Format is how log lines are written. The zero value is text.
type Format uint8

const (
	formatText Format = iota
	formatJSON
)

// UnmarshalText reads a format's name.
func (f *Format) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "text":
		*f = formatText
	case "json":
		*f = formatJSON
	default:
		return fmt.Errorf("%q is neither text nor json", text)
	}
	return nil
}

// leveled gives a level to a handler that has none.
type leveled struct {
	slog.Handler
	level Level
}

func (h leveled) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.Level(h.level)
}

func (h leveled) WithAttrs(attrs []slog.Attr) slog.Handler {
	return leveled{h.Handler.WithAttrs(attrs), h.level}
}

func (h leveled) WithGroup(name string) slog.Handler {
	return leveled{h.Handler.WithGroup(name), h.level}
}
