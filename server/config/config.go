// Package config is the configuration file: the settings of every part, composed and checked together.
package config

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/counters"
	"github.com/ratewatch/ratewatch/counters/fleet"
	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/provider"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/telemetry"
)

// Config is the whole file. Everything in it is optional.
type Config struct {
	Intake intake.Settings `yaml:",inline"`
	// Admin is the HTTP address of the API, console, metrics and health checks. Default: 127.0.0.1:9003.
	Admin string `yaml:"admin"`
	// Token guards the API and console, and has 16 characters or more. Default: one made in data_dir at first start.
	Token string `yaml:"token"`
	// ConsoleURL is where people reach the console, for the links in messages. Default: the admin address.
	ConsoleURL string `yaml:"console_url"`
	// Public is an HTTP address that serves only signed unsubscribes and receipts. Default: none.
	Public string `yaml:"public"`
	// PublicURL is where the outside world reaches the public address. Required with it.
	PublicURL string `yaml:"public_url"`
	// DataDir holds the token, the counters' snapshot and a single node's database. Default: ratewatch-data.
	DataDir string `yaml:"data_dir"`
	// MaxSubjects is the LRU bound for each grouping. Memory is taken as needed. Default: 2000000.
	MaxSubjects int `yaml:"max_subjects"`
	// MaxOpenAlerts caps the alerts that one node follows. The last tenth is kept for critical ones. Default: 500000.
	MaxOpenAlerts int `yaml:"max_open_alerts"`
	// Log shapes the log.
	Log telemetry.LogSettings `yaml:"log"`

	Filter filter.Settings `yaml:",inline"`
	// Plans is a CSV or YAML file that maps key fingerprints to customers and plans. Default: none.
	Plans string `yaml:"plans"`
	// Rules say what to alert on. Default: more than 3 requests in 1s, or 25 in 10s, for each key.
	Rules rules.List `yaml:"rules"`

	// Channels are the ways out. Default: none, so that alerts reach only the log and the console.
	Channels []provider.Channel `yaml:"channels"`
	Dispatch dispatch.Settings  `yaml:",inline"`

	// Fleet joins nodes together. Default: one node that needs nothing else.
	Fleet Fleet `yaml:"fleet"`

	// Path is the file that this was read from, if any.
	Path string `yaml:"-"`
	// partial is set when variables that only a server needs may be missing.
	partial      bool
	defaultRules bool
}

// Fleet names the stores that nodes share.
type Fleet struct {
	// Counters is the URL of Valkey or Redis, where counts are added up. Default: each node counts alone.
	Counters string `yaml:"counters"`
	// CountersCA is a PEM file of the authorities that sign that store's certificate. Default: the system's.
	CountersCA string `yaml:"counters_ca"`
	// Database is the URL of PostgreSQL, for alerts and deliveries. Default: SQLite in data_dir.
	Database string `yaml:"database"`
}

const (
	maxMaxSubjects = 1_000_000_000
	maxChannels    = 1000
	minToken       = 16
)

func defaults() *Config {
	return &Config{
		Admin: "127.0.0.1:9003", MaxSubjects: rules.DefaultMaxSubjects, MaxOpenAlerts: alerts.DefaultMaxOpen,
	}
}

// Validate blames the first field that is wrong.
func (c *Config) Validate() error {
	for _, check := range []func() error{
		c.Intake.Validate, c.validateServer, c.validateAddresses, c.Filter.Validate, c.Dispatch.Validate, c.validateChannels, c.validateRules, c.validateFleet,
	} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) validateServer() error {
	switch {
	case !isAddress(c.Admin):
		return strict.Errorf("admin", "want HOST:PORT, such as 127.0.0.1:9003")
	case c.Public != "" && !isAddress(c.Public):
		return strict.Errorf("public", "want HOST:PORT, such as 0.0.0.0:9004")
	case c.Public != "" && !isWebURL(c.PublicURL):
		return strict.Errorf("public", "needs public_url, the http or https URL at which the outside world reaches it")
	case c.Public == "" && c.PublicURL != "":
		return strict.Errorf("public_url", "needs public, the address to listen on")
	case c.ConsoleURL != "" && !isWebURL(c.ConsoleURL):
		return strict.Errorf("console_url", "want an http or https URL")
	case c.Token != "" && len(c.Token) < minToken && !c.partial:
		return strict.Errorf("token", "must have %d characters or more", minToken)
	case c.MaxSubjects < counters.MinSubjects || c.MaxSubjects > maxMaxSubjects:
		return strict.Errorf("max_subjects", "must be from %d to %d", counters.MinSubjects, maxMaxSubjects)
	case c.MaxOpenAlerts < 1:
		return strict.Errorf("max_open_alerts", "must be 1 or more")
	}
	return nil
}

func (c *Config) validateAddresses() error {
	listen, _ := c.Intake.Endpoint() // validated before
	taken := map[intake.Endpoint]string{listen: "listen"}
	for _, field := range []struct{ name, address string }{{"admin", c.Admin}, {"public", c.Public}} {
		at, _ := intake.ParseEndpoint(field.address)
		if other := taken[at]; other != "" && at.Port != 0 {
			return strict.Errorf(field.name, "%s has this address too", other)
		}
		taken[at] = field.name
	}
	return nil
}

func isAddress(text string) bool {
	_, port, err := net.SplitHostPort(text)
	_, notNumber := strconv.ParseUint(port, 10, 16)
	return err == nil && notNumber == nil
}

func isWebURL(text string) bool {
	link, err := url.Parse(text)
	return err == nil && link.Host != "" && (link.Scheme == "http" || link.Scheme == "https")
}

func (c *Config) validateChannels() error {
	if len(c.Channels) > maxChannels {
		return strict.Errorf("channels", "more than %d", maxChannels)
	}
	for i := range c.Channels {
		channel := &c.Channels[i]
		if err := channel.Validate(); err != nil && !c.partial {
			return strict.At("channels", i, err)
		}
		if c.Channel(channel.Name) != channel {
			return strict.At("channels", i, strict.Errorf("name", "another channel is already named %q", channel.Name))
		}
	}
	return nil
}

func (c *Config) validateRules() error {
	if err := c.Rules.Validate(); err != nil {
		return strict.In("rules", err)
	}
	return strict.In("rules", c.Rules.ValidateAgainst(c.notifiable, c.Plans != ""))
}

func (c *Config) validateFleet() error {
	f := &c.Fleet
	switch {
	case c.partial:
	case f.Database != "" && !strings.HasPrefix(f.Database, "postgres://") && !strings.HasPrefix(f.Database, "postgresql://"):
		return strict.Errorf("fleet.database", "want a URL such as postgres://user:password@host/ratewatch")
	case f.CountersCA != "" && f.Counters == "":
		return strict.Errorf("fleet.counters_ca", "needs fleet.counters, the store that it vouches for")
	case f.Counters != "" && f.Database == "":
		return strict.Errorf("fleet.counters", "needs fleet.database too, or every node would send its own copy of each alert")
	case f.Counters != "":
		return strict.In("fleet.counters", fleet.ValidateURL(f.Counters))
	}
	return nil
}

// Channel finds a channel by name, or gives nil.
func (c *Config) Channel(name string) *provider.Channel {
	if i := slices.IndexFunc(c.Channels, func(channel provider.Channel) bool { return channel.Name == name }); i >= 0 {
		return &c.Channels[i]
	}
	return nil
}

func (c *Config) notifiable(name string) error {
	switch channel := c.Channel(name); {
	case channel == nil:
		return fmt.Errorf("no channel is named %q", name)
	case !channel.HasDestination():
		return fmt.Errorf("channel %q has no destination of its own, so it serves only watchers", name)
	}
	return nil
}

// Notify gives the channels that a check's alerts go to.
func (c *Config) Notify(check *rules.Check) (names []string) {
	if check.DryRun {
		return nil
	}
	if check.Notify != nil {
		return check.Notify
	}
	for i := range c.Channels {
		if c.Channels[i].NotifiedByDefault(dispatch.Lane(check.Lane)) {
			names = append(names, c.Channels[i].Name)
		}
	}
	return names
}

// Origin says where the rules came from: the file, or the defaults.
func (c *Config) Origin() string {
	if c.defaultRules {
		return "default"
	}
	return "file"
}

// Needs gives the fields of a request that the file's rules read.
func (c *Config) Needs() (needs rules.Needs) {
	for i := range c.Rules {
		needs |= c.Rules[i].Needs()
	}
	return needs
}

// AdminURL is where this machine reaches the admin address.
func (c *Config) AdminURL() string {
	host, port, _ := net.SplitHostPort(c.Admin)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}
