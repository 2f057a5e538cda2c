package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/server/api"
)

type watchersCommands struct {
	Import watchersImportCommand `cmd:"" help:"Add or replace all the watchers in a CSV or JSON Lines file, or none."`
	Add    watchersAddCommand    `cmd:"" help:"Add or replace a watcher."`
	Remove watchersRemoveCommand `cmd:"" help:"Remove a watcher."`
	List   watchersListCommand   `cmd:"" default:"withargs" help:"List a topic's watchers."`
}

type watchersImportCommand struct {
	File    string `arg:"" help:"Has the columns id, channel and address, and any of topic, secret, muted, unsubscribed, above, below and percent. A dash is standard input."`
	Topic   string `help:"The topic of rows that have none."`
	Channel string `help:"The channel of rows that have none."`
	reporting
}

func (c *watchersImportCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (api.Imported, error) { return c.upload(app, client) },
		func(to io.Writer, imported api.Imported) {
			fmt.Fprintf(to, "Watchers imported: %d.\n", imported.Count)
			if len(imported.Ignored) > 0 {
				printRow(to, "Columns that mean nothing here, and were left out: "+strings.Join(imported.Ignored, ", ")+".")
			}
		})
}

func (c *watchersImportCommand) upload(app *app, client api.Client) (api.Imported, error) {
	source, size := app.stdin, int64(0)
	if c.File != "-" {
		file, err := os.Open(c.File)
		if err != nil {
			return api.Imported{}, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return api.Imported{}, err
		}
		if info.IsDir() {
			return api.Imported{}, fmt.Errorf("%s is a folder", c.File)
		}
		source, size = file, info.Size()
	}
	bar := newProgress(app.stderr, "Importing", size)
	defer bar.finish()
	return client.Import(app.ctx, io.TeeReader(source, bar), c.Topic, c.Channel)
}

// watcherName picks one watcher.
type watcherName struct {
	Topic string `required:"" help:"The topic, such as sku.42, rule.burst or key.<fingerprint>."`
	ID    string `arg:"" help:"Means the same recipient in every topic."`
}

type watchersAddCommand struct {
	watcherName
	Channel string   `required:"" help:"The channel that reaches the watcher."`
	Address string   `required:"" help:"A URL, a mailbox or a routing key, as the channel needs."`
	Secret  string   `env:"RATEWATCH_WATCHER_SECRET" help:"Signs this watcher's webhooks in place of the channel's secret."`
	Muted   bool     `help:"Send nothing for now."`
	Above   *float64 `placeholder:"NUMBER" help:"Only values above this."`
	Below   *float64 `placeholder:"NUMBER" help:"Only values below this."`
	Percent *float64 `placeholder:"NUMBER" help:"Only changes of this many percent or more."`
	reporting
}

func (c *watchersAddCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (dispatch.Watcher, error) {
		return client.PutWatcher(app.ctx, c.Topic, c.ID, api.Subscription{
			Channel: c.Channel, Address: c.Address, Secret: c.Secret,
			Muted: c.Muted, Above: c.Above, Below: c.Below, Percent: c.Percent,
		})
	}, func(to io.Writer, w dispatch.Watcher) {
		fmt.Fprintf(to, "%s watches %s through %s.\n", w.ID, w.Topic, w.Channel)
		if w.Unsubscribed {
			fmt.Fprintln(to, "They unsubscribed earlier, so nothing is sent until that is undone through the API.")
		}
	})
}

type watchersRemoveCommand struct{ watcherName }

func (c *watchersRemoveCommand) Run(app *app) error {
	return order(app, func(client api.Client) error { return client.RemoveWatcher(app.ctx, c.Topic, c.ID) }, "Removed "+c.ID+".")
}

type watchersListCommand struct {
	Topic   string `required:"" help:"The topic."`
	Version int64  `placeholder:"N" help:"List who was eligible for this version, as they were then."`
	paging
	reporting
}

func (c *watchersListCommand) Run(app *app) error {
	return ask(app, c.reporting, func(client api.Client) (api.Page[dispatch.Watcher], error) {
		return collect(c.paging, func(after string, limit int) (api.Page[dispatch.Watcher], error) {
			return client.Watchers(app.ctx, c.Topic, c.Version, after, limit)
		})
	}, listing("No watchers.", "ID,CHANNEL,ADDRESS,PREFERENCES", func(w dispatch.Watcher) []string {
		return []string{w.ID, w.Channel, w.Address, describePreferences(w)}
	}))
}

func describePreferences(w dispatch.Watcher) string {
	var words []string
	flag := func(name string, set bool) {
		if set {
			words = append(words, name)
		}
	}
	threshold := func(name string, value *float64) {
		if value != nil {
			words = append(words, name+" "+strconv.FormatFloat(*value, 'f', -1, 64))
		}
	}
	flag("unsubscribed", w.Unsubscribed)
	flag("gone", w.Gone)
	flag("muted", w.Muted)
	threshold("above", w.Above)
	threshold("below", w.Below)
	threshold("percent", w.Percent)
	return strings.Join(words, ", ")
}
