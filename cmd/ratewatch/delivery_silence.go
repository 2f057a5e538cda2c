package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/server/api"
)

type silenceCommands struct {
	Add    silenceAddCommand    `cmd:"" default:"withargs" help:"Mute what matches all the flags. In a value, * stands for any text."`
	List   silenceListCommand   `cmd:"" help:"List the silences in force."`
	Remove silenceRemoveCommand `cmd:"" help:"End a silence now."`
}

type silenceAddCommand struct {
	Rule     string            `help:"Alerts of this rule."`
	Key      string            `placeholder:"FINGERPRINT" help:"Alerts about this key."`
	Route    string            `help:"Alerts about this route."`
	IP       string            `name:"ip" placeholder:"ADDRESS" help:"Alerts about this address."`
	Customer string            `help:"Alerts about this customer."`
	Level    string            `help:"Alerts of this level."`
	Topic    string            `help:"Events published to this topic."`
	Label    map[string]string `mapsep:"none" placeholder:"NAME=VALUE" help:"Events with this label. May be repeated."`
	For      string            `xor:"end" placeholder:"DURATION" help:"How long, such as 30m or 2d. The default is 1h."`
	Until    string            `xor:"end" placeholder:"TIME" help:"When it ends, such as 2030-01-31T09:00:00Z."`
	Comment  string            `help:"Why, for whoever finds it."`
	reporting
}

func (c *silenceAddCommand) Run(app *app) error {
	matchers := map[string]string{
		"rule": c.Rule, "key": c.Key, "route": c.Route, "ip": c.IP, "customer": c.Customer, "level": c.Level, "topic": c.Topic,
	}
	maps.DeleteFunc(matchers, func(_, value string) bool { return value == "" })
	if maps.Copy(matchers, c.Label); len(matchers) == 0 {
		return errors.New(`say what to mute, as in "silence --rule burst --for 2h"; "silence list" shows what is muted`)
	}
	asked := api.NewSilence{Matchers: matchers, For: c.For, Until: c.Until, Comment: c.Comment}
	if c.For == "" && c.Until == "" {
		asked.For = "1h"
	}
	return ask(app, c.reporting, func(client api.Client) (api.AddedSilence, error) { return client.AddSilence(app.ctx, asked) },
		func(to io.Writer, s api.AddedSilence) {
			printRow(to, fmt.Sprintf("Silence %d mutes %s until %s.", s.ID, describeMatchers(s.Silence), localTime(s.Until)))
			if s.Warning != "" {
				printRow(app.stderr, s.Warning)
				printRow(app.stderr, fmt.Sprintf(`If that was a slip, run "ratewatch silence remove %d".`, s.ID))
			}
		})
}

func describeMatchers(silence dispatch.Silence) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(silence.Matchers)) {
		pairs = append(pairs, name+"="+silence.Matchers[name])
	}
	return strings.Join(pairs, " ")
}

type silenceListCommand struct{ reporting }

func (c *silenceListCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (api.Page[dispatch.Silence], error) { return client.Silences(app.ctx) },
		listing("No silences.", "ID,MUTES,UNTIL,COMMENT", func(s dispatch.Silence) []string {
			return []string{decimal(s.ID), describeMatchers(s), localTime(s.Until), s.Comment}
		}))
}

type silenceRemoveCommand struct {
	ID int64 `arg:"" help:"The silence's number."`
}

func (c *silenceRemoveCommand) Run(app *app) error {
	return order(app, func(client api.Client) error { return client.RemoveSilence(app.ctx, c.ID) }, "Silence "+decimal(c.ID)+" has ended.")
}
