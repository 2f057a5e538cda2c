package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/server/api"
)

type lanesCommands struct {
	Status lanesStatusCommand `cmd:"" default:"withargs" help:"Show what waits in each lane and channel."`
	Pause  lanesPauseCommand  `cmd:"" help:"Hold back a lane on every node, and across restarts."`
	Resume lanesResumeCommand `cmd:"" help:"Undo a pause."`
}

type lanesStatusCommand struct{ reporting }

func (c *lanesStatusCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (dispatch.Status, error) { return client.Lanes(app.ctx) }, printStatus)
}

func printStatus(to io.Writer, status dispatch.Status) {
	header := []string{"RATE", "WAITING", "OLDEST", "ACCEPTED", "UNKNOWN", "STATE"}
	row := func(name string, rate dispatch.Rate, load dispatch.Load, state string) {
		printRow(to, name, cmp.Or(rate.String(), "-"), decimal(load.Depth), age(load.Oldest),
			decimal(load.Ended[dispatch.Accepted]), decimal(load.Unknowns), state)
	}
	printRow(to, slices.Insert(header, 0, "LANE")...)
	for _, lane := range status.Lanes {
		state := "running"
		if lane.Paused {
			state = "paused"
		}
		row(string(lane.Lane), lane.Rate, lane.Load, state)
	}
	if len(status.Channels) > 0 {
		printRow(to)
		printRow(to, slices.Insert(header, 0, "CHANNEL")...)
	}
	for _, channel := range status.Channels {
		row(channel.Name, channel.Rate, channel.Load, channelState(channel))
	}
	fmt.Fprintf(to, "\nDead letters: %d.\n", status.DeadLetters)
	if status.Outage != "" {
		printRow(to, "The database is failing: "+status.Outage)
	}
}

func channelState(channel dispatch.ChannelStatus) string {
	switch {
	case !channel.HeldUntil.IsZero():
		return "asked to wait until " + localTime(channel.HeldUntil)
	case channel.LastError != "":
		return "failing: " + channel.LastError
	case channel.OpenBreakers > 0:
		return "open breakers: " + decimal(channel.OpenBreakers)
	default:
		return "running"
	}
}

type lanesPauseCommand struct {
	Lane dispatch.Lane `arg:"" help:"bulk or low."`
}

func (c *lanesPauseCommand) Run(app *app) error {
	return order(app, func(client api.Client) error { return client.Pause(app.ctx, c.Lane) }, "The "+string(c.Lane)+" lane is paused.")
}

type lanesResumeCommand lanesPauseCommand

func (c *lanesResumeCommand) Run(app *app) error {
	return order(app, func(client api.Client) error { return client.Resume(app.ctx, c.Lane) }, "The "+string(c.Lane)+" lane is running.")
}

type channelsCommands struct {
	Test channelsTestCommand `cmd:"" help:"Send a test message through a channel. The server need not be running."`
}

type channelsTestCommand struct {
	Name    string `arg:"" help:"The channel's name in the configuration."`
	Address string `help:"Send it as if to a watcher with this address."`
	reporting
}

func (c *channelsTestCommand) Run(app *app) error {
	loaded, err := app.fullConfig()
	if err != nil {
		return err
	}
	channel := loaded.Channel(c.Name)
	if channel == nil {
		return fmt.Errorf("the configuration has no channel called %q", c.Name)
	}
	if c.Address == "" && !channel.HasDestination() {
		return fmt.Errorf("%s serves only watchers: give an --address to send to", c.Name)
	}
	tested := channel.Test(app.ctx, c.Address)
	if c.JSON {
		err = writeJSON(app.stdout, tested)
	} else if tested.Accepted {
		_, err = fmt.Fprintln(app.stdout, strings.TrimSpace(c.Name+" accepted the test message. "+tested.Detail))
	}
	if !tested.Accepted {
		return fmt.Errorf("%s did not accept the test message: %s", c.Name, tested.Detail)
	}
	return err
}
