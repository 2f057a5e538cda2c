package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/inert"
	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/config"
)

type deliveryCommands struct {
	Publish    publishCommand     `cmd:"" help:"Publish a version of a topic to its watchers."`
	Watchers   watchersCommands   `cmd:"" help:"Import, add, remove and list the watchers of topics."`
	Deliveries deliveriesCommands `cmd:"" help:"List, explain and retry deliveries, and follow a fan-out."`
	Silence    silenceCommands    `cmd:"" help:"Mute alerts by rule or subject for a while."`
	Lanes      lanesCommands      `cmd:"" help:"Show, pause and resume the lanes."`
	Channels   channelsCommands   `cmd:"" help:"Send a test message through a channel."`
}

// client finds the running server through the configuration. A server outlives a broken edit of that file.
func (a *app) client() (api.Client, error) {
	loaded, fault := a.config()
	if fault != nil {
		var err error
		if loaded, err = config.LoadContact(a.configPath); err != nil {
			return api.Client{}, fault
		}
		printRow(a.stderr, fmt.Sprintf("Calling %s, though the configuration has a fault: %v", loaded.AdminURL(), fault))
	}
	token, err := loaded.ReadToken()
	return api.Client{URL: loaded.AdminURL(), Token: token}, err
}

// reporting is part of each command that shows what the server said.
type reporting struct {
	JSON bool `help:"Print JSON."`
}

// ask calls the server and prints the answer: as JSON, or for people through show, whose tabs become columns.
func ask[T any](app *app, how reporting, call func(api.Client) (T, error), show func(io.Writer, T)) error {
	client, err := app.client()
	if err != nil {
		return err
	}
	answer, err := call(client)
	if err != nil {
		return err
	}
	if how.JSON {
		return writeJSON(app.stdout, answer)
	}
	columns := tabwriter.NewWriter(app.stdout, 0, 0, 2, ' ', 0)
	show(columns, answer)
	return columns.Flush()
}

// order calls the server for a change, and confirms it.
func order(app *app, call func(api.Client) error, done string) error {
	return ask(app, reporting{}, func(client api.Client) (string, error) { return done, call(client) },
		func(to io.Writer, done string) { printRow(to, done) })
}

// printRow keeps other people's text from moving the cursor or starting a column.
func printRow(to io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = inert.Line(cell)
	}
	fmt.Fprintln(to, strings.Join(cells, "\t"))
}

func decimal[N int | int64](number N) string { return strconv.FormatInt(int64(number), 10) }

func localTime(at time.Time) string { return at.Local().Format("2006-01-02 15:04:05 MST") }

func age(since time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return max(time.Since(since), 0).Round(time.Second).String()
}

// paging is part of each command that lists.
type paging struct {
	Limit int    `default:"100" help:"The most to list."`
	After string `placeholder:"ID" help:"Go on after this one."`
}

// collect joins as many of the server's pages as the limit asks for.
func collect[T any](p paging, fetch func(after string, limit int) (api.Page[T], error)) (api.Page[T], error) {
	all := api.Page[T]{Items: []T{}, Next: p.After}
	if p.Limit < 1 {
		return all, errors.New("--limit must be 1 or more")
	}
	for {
		page, err := fetch(all.Next, min(p.Limit-len(all.Items), dispatch.MaxPage))
		all.Items, all.Next = append(all.Items, page.Items...), page.Next
		if err != nil || all.Next == "" || len(all.Items) >= p.Limit {
			return all, err
		}
	}
}

// listing shows a page as a table.
func listing[T any](none, header string, row func(T) []string) func(io.Writer, api.Page[T]) {
	return func(to io.Writer, page api.Page[T]) {
		if len(page.Items) == 0 {
			printRow(to, none)
			return
		}
		printRow(to, strings.Split(header, ",")...)
		for _, item := range page.Items {
			printRow(to, row(item)...)
		}
		if page.Next != "" {
			printRow(to, fmt.Sprintf("There may be more: raise --limit, or add --after %q.", page.Next))
		}
	}
}

type publishCommand struct {
	Topic   string            `required:"" help:"The topic, such as sku.42."`
	Version int64             `required:"" placeholder:"N" help:"The version, which rises with each change. Repeating the newest is harmless."`
	Value   string            `placeholder:"NUMBER" help:"What watchers' thresholds are held against."`
	Payload string            `placeholder:"JSON" help:"Passed on to webhooks as it is."`
	Summary string            `help:"The message for channels that people read."`
	Label   map[string]string `mapsep:"none" placeholder:"NAME=VALUE" help:"A label for silences to match. May be repeated."`
	reporting
}

func (c *publishCommand) Run(app *app) error {
	publication := dispatch.Publication{
		Topic: c.Topic, Version: c.Version, Value: json.Number(c.Value), Payload: json.RawMessage(c.Payload), Summary: c.Summary, Labels: c.Label,
	}
	if _, err := json.Marshal(publication.Value); err != nil {
		return errors.New("--value must be a number, such as 3999 or 39.99")
	}
	if c.Payload != "" && !json.Valid(publication.Payload) {
		return errors.New(`--payload must be JSON, such as '{"name": "Kettle"}'`)
	}
	return ask(app, c.reporting, func(client api.Client) (dispatch.Published, error) { return client.Publish(app.ctx, publication) },
		func(to io.Writer, p dispatch.Published) {
			if p.Repeat {
				fmt.Fprintf(to, "Version %d of %s was already published.\n", p.Version, p.Topic)
			} else {
				fmt.Fprintf(to, "Published version %d of %s on the %s lane.\n", p.Version, p.Topic, p.Lane)
			}
		})
}
