package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"unicode/utf8"

	"github.com/ratewatch/ratewatch/counters/fleet"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/rules/plans"
)

const maxFileBytes = 4 << 20

// Load reads and checks a file. An empty path gives the defaults.
func Load(path string) (*Config, error) {
	return load(path, func(text []byte) (*Config, error) {
		if path != "" && len(bytes.TrimSpace(text)) == 0 {
			return nil, errors.New("the file is empty, as a write that failed would leave it; for the defaults, write {}")
		}
		return Parse(text, os.LookupEnv)
	})
}

// LoadPartial is Load for commands that use no channel and no store, and so need not have the environment
// variables that hold their secrets.
func LoadPartial(path string) (*Config, error) { return load(path, parsePartial) }

// contactLines are those that set admin, data_dir or token, with what is indented under them. One that is misplaced
// matches too, so that it is refused rather than replaced by a default.
var contactLines = regexp.MustCompile(`(?m)^(?:[^#\n]*\b(?:admin|data_dir)|\x{feff}?["']?token)["']? *:(?:[ \t"].*|\r?$)(?:\n[ \t].*)*`)

// LoadContact reads only how to reach the server from a file that may be broken elsewhere, even in its syntax.
func LoadContact(path string) (*Config, error) {
	return load(path, func(text []byte) (*Config, error) {
		if !utf8.Valid(text) {
			return nil, errors.New("it is not UTF-8")
		}
		return parsePartial(bytes.Join(contactLines.FindAll(text, -1), []byte("\n")))
	})
}

func load(path string, parse func(text []byte) (*Config, error)) (*Config, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	config, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	config.placeAt(path)
	return config, nil
}

func readFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d MiB", path, maxFileBytes>>20)
	}
	return text, err
}

// Parse checks the text of a file, taking ${NAME} from a lookup. It reads no other file.
func Parse(text []byte, lookup func(name string) (string, bool)) (*Config, error) {
	return decode(text, lookup, false)
}

func parsePartial(text []byte) (*Config, error) { return decode(text, os.LookupEnv, true) }

func decode(text []byte, lookup func(name string) (string, bool), partial bool) (*Config, error) {
	config := defaults()
	var lenient []string
	if config.partial = partial; partial {
		lenient = []string{"channels", "fleet", "token"}
	}
	err := strict.Decode(text, config, lookup, lenient...)
	if config.defaultRules = config.Rules == nil; config.defaultRules {
		config.Rules = rules.Defaults()
	}
	return config, err
}

// placeAt makes the paths written in a file relative to that file, so that it means the same from any folder.
func (c *Config) placeAt(path string) {
	c.Path = path
	paths := []*string{&c.DataDir, &c.Plans, &c.Fleet.CountersCA}
	if tls := c.Intake.TLS; tls != nil {
		paths = append(paths, &tls.Cert, &tls.Key, &tls.ClientCA)
	}
	for _, written := range paths {
		if *written != "" && !filepath.IsAbs(*written) {
			*written = filepath.Join(filepath.Dir(path), *written)
		}
	}
	c.DataDir = cmp.Or(c.DataDir, "ratewatch-data")
}

// EngineFile gives what a rules engine needs of the configuration. It reads the plans table.
func (c *Config) EngineFile() (rules.File, error) {
	reader := filter.New(c.Filter)
	file := rules.File{Rules: c.Rules, KeySource: reader.KeySource(reader.Sources()), Channel: c.notifiable}
	if c.Plans != "" {
		table, err := plans.Load(c.Plans)
		if err != nil {
			return file, err
		}
		file.Accounts = table
	}
	return file, nil
}

// Ready is a configuration with all that it names read and built.
type Ready struct {
	*Config
	File    rules.File
	Senders []dispatch.Channel
}

// Prepare is Load and then Build, which is the server's verdict on a file.
func Prepare(path string) (*Ready, error) {
	config, err := Load(path)
	if err != nil {
		return nil, err
	}
	return config.Build()
}

// Build reads the files that a loaded configuration names, and makes its channels.
func (c *Config) Build() (ready *Ready, err error) {
	if err := c.readCertificates(); err != nil {
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}
	ready = &Ready{Config: c, Senders: make([]dispatch.Channel, len(c.Channels))}
	for i := range c.Channels {
		if ready.Senders[i], err = c.Channels[i].Build(); err != nil {
			return nil, fmt.Errorf("%s: %w", c.Path, strict.At("channels", i, err))
		}
	}
	ready.File, err = c.EngineFile()
	return ready, err
}

func (c *Config) readCertificates() error {
	if c.Intake.TLS != nil {
		if _, err := c.Intake.TLS.Load(); err != nil {
			return err
		}
	}
	if c.Fleet.CountersCA == "" {
		return nil
	}
	_, err := fleet.New(c.Fleet.Counters, c.Fleet.CountersCA) // which does not connect
	return strict.In("fleet.counters_ca", err)
}
