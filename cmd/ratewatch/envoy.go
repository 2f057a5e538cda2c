package main

import (
	"fmt"

	"github.com/ratewatch/ratewatch/envoy"
	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
)

type envoyCommands struct {
	EnvoyConfig envoyConfigCommand `cmd:"" help:"Print the Envoy filter and cluster that match your settings."`
}

type envoyConfigCommand struct {
	Intake   envoy.Intake `default:"ext-proc" enum:"ext-proc,access-log" help:"How Envoy shows requests: ext-proc, or the cheaper access-log."`
	Proxy    string       `placeholder:"HOST:PORT" help:"Print a whole configuration, in which Envoy listens here. Needs --upstream."`
	Upstream string       `placeholder:"HOST:PORT" help:"The API behind that proxy."`
	Key      []string     `placeholder:"SOURCE" sep:"none" help:"Also send what a route's x-ratewatch-key needs, such as cookie:session. May be repeated."`
	Status   bool         `help:"Send statuses even if no rule in the file reads them, for rules in Envoy's configuration."`
	Lean     bool         `help:"Send only what the file's rules need now. A new rule may then need a new Envoy configuration."`
	Pool     []string     `placeholder:"HOST:PORT" help:"Reach ratewatch at these addresses, keeping each key on one of them."`
	TLSDir   string       `name:"tls-dir" placeholder:"DIR" help:"With mutual TLS, where Envoy finds its tls.crt, tls.key and ca.crt. Default: /etc/envoy/ratewatch."`
	TLSName  string       `name:"tls-name" placeholder:"NAME" help:"With mutual TLS, the name in ratewatch's certificate, if it is not the host's."`
}

func (c *envoyConfigCommand) Run(app *app) error {
	config, err := app.config()
	if err != nil {
		return err
	}
	options := envoy.Options{
		Server: config.Intake, Filter: config.Filter, Needs: config.Needs(), Fleet: config.Fleet.Counters != "",
		Intake: c.Intake, Lean: c.Lean, Pool: c.Pool, Proxy: c.Proxy, Upstream: c.Upstream, TLSDir: c.TLSDir, TLSName: c.TLSName,
	}
	if c.Status {
		options.Needs |= rules.NeedsStatus
	}
	for _, text := range c.Key {
		sources, err := filter.ParseSources(text)
		if err != nil {
			return fmt.Errorf("--key: %w", err)
		}
		options.Keys = append(options.Keys, sources...)
	}
	text, err := envoy.Generate(options)
	if err != nil {
		return err
	}
	_, err = app.stdout.Write(text)
	return err
}
