package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/server/api"
)

type deliveriesCommands struct {
	List     deliveriesListCommand     `cmd:"" default:"withargs" help:"List deliveries, the newest first."`
	Explain  deliveriesExplainCommand  `cmd:"" help:"Say where a delivery stands, and why."`
	Retry    deliveriesRetryCommand    `cmd:"" help:"Send dead letters again, under the same ids."`
	Progress deliveriesProgressCommand `cmd:"" help:"Show how far fan-outs have come."`
}

// deliveryFilter selects deliveries.
type deliveryFilter struct {
	Topic   string           `help:"Only of this topic."`
	Version int64            `placeholder:"N" help:"Only of this version."`
	Watcher string           `placeholder:"ID" help:"Only to this watcher."`
	Channel string           `help:"Only through this channel."`
	Lane    dispatch.Lane    `help:"Only in this lane: critical, bulk or low."`
	State   []dispatch.State `help:"Only in these states, such as failed,unknown."`
}

func (f deliveryFilter) filter() dispatch.Filter {
	return dispatch.Filter{Topic: f.Topic, Version: f.Version, Watcher: f.Watcher, Channel: f.Channel, Lane: f.Lane, States: f.State}
}

type deliveriesListCommand struct {
	deliveryFilter
	Dead bool `help:"Only dead letters: failed, unknown, expired or dropped."`
	paging
	reporting
}

func (c *deliveriesListCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (api.Page[dispatch.Delivery], error) {
		return collect(c.paging, func(after string, limit int) (api.Page[dispatch.Delivery], error) {
			filter := c.filter()
			filter.Dead, filter.After, filter.Limit = c.Dead, after, limit
			return client.Deliveries(app.ctx, filter)
		})
	}, listing("No deliveries.", "ID,STATE,AGE,TRIES,CHANNEL,WATCHER,MESSAGE,DETAIL", func(d dispatch.Delivery) []string {
		return []string{d.ID, d.State.String(), age(d.Created), decimal(d.Attempts), d.Channel, cmp.Or(d.Watcher, "-"), d.Summary, d.Detail}
	}))
}

type deliveriesExplainCommand struct {
	ID string `arg:"" help:"The delivery's id, which a webhook gets as webhook-id."`
	reporting
}

func (c *deliveriesExplainCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (dispatch.Delivery, error) { return client.Delivery(app.ctx, c.ID) },
		func(to io.Writer, d dispatch.Delivery) {
			printRow(to, "State", d.State.String()+". "+d.Explanation)
			printRow(to, "Message", d.Summary)
			printRow(to, "Event", fmt.Sprintf("%s, version %d of %s", d.Type, d.Version, d.Topic))
			printRow(to, "To", fmt.Sprintf("%s through %s, in the %s lane", cmp.Or(d.Watcher, "the channel's own destination"), d.Channel, d.Lane))
			printRow(to, "Attempts", fmt.Sprintf("%d, of which %d got no answer", d.Attempts, d.Unknowns))
			printRow(to, "Created", localTime(d.Created))
			if !d.NextAttempt.IsZero() {
				printRow(to, "Next attempt", localTime(d.NextAttempt))
			}
			if !d.Ended.IsZero() {
				printRow(to, "Ended", localTime(d.Ended))
			}
		})
}

type deliveriesRetryCommand struct {
	ID string `arg:"" optional:"" help:"One delivery. Without it, the flags select them."`
	deliveryFilter
	All bool `help:"Every dead letter."`
	reporting
}

func (c *deliveriesRetryCommand) Run(app *app) error {
	filter, filtered := c.filter(), !reflect.ValueOf(c.deliveryFilter).IsZero()
	if filter.ID = c.ID; (c.ID != "") == (filtered || c.All) {
		return errors.New("say what to retry: either one delivery's id, or filters such as --channel, or --all")
	}
	return ask(app, c.reporting, func(client api.Client) (api.Retried, error) { return client.Retry(app.ctx, filter) },
		func(to io.Writer, retried api.Retried) {
			fmt.Fprintf(to, "Dead letters to be sent again: %d.\n", retried.Count)
		})
}

type deliveriesProgressCommand struct {
	Topic string `help:"Show this topic, finished or not. Without it, the unfinished ones are shown."`
	Wait  bool   `help:"Go on until all has been sent, with a line every second on standard error."`
	reporting
}

func (c *deliveriesProgressCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (api.Page[dispatch.Progress], error) {
		for {
			page, err := c.fetch(app, client)
			if err != nil || !c.Wait || len(page.Items) == 0 || page.Items[0].Finished {
				return page, err
			}
			row := progressRow(page.Items[0])
			fmt.Fprintf(app.stderr, "%s: %s done, %s left, %s, %s to finish\n", row[0], row[2], row[3], row[4], row[5])
			select {
			case <-time.After(time.Second):
			case <-app.ctx.Done():
				return page, app.ctx.Err()
			}
		}
	}, listing("No fan-out is under way.", "TOPIC,VERSION,DONE,LEFT,RATE,TO FINISH,OLDEST WAITING", progressRow))
}

func (c *deliveriesProgressCommand) fetch(app *app, client api.Client) (api.Page[dispatch.Progress], error) {
	if c.Topic == "" {
		return client.Fanouts(app.ctx)
	}
	progress, err := client.Progress(app.ctx, c.Topic)
	return api.Page[dispatch.Progress]{Items: []dispatch.Progress{progress}}, err
}

func progressRow(p dispatch.Progress) []string {
	left, rate, finish := decimal(p.Left), fmt.Sprintf("%.0f/s", p.Rate), "unknown"
	if p.Counting {
		left += "+"
	}
	if p.Finished {
		rate, finish = "-", "finished"
	} else if p.Seconds > 0 {
		finish = (time.Duration(p.Seconds+1) * time.Second).String()
	}
	return []string{p.Topic, decimal(p.Version), decimal(p.Done), left, rate, finish, age(p.Oldest)}
}
