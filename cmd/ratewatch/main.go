// Command ratewatch tells an API's operators and customers when a key or route is over its rate.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	kongcompletion "github.com/jotaen/kong-completion"

	"github.com/ratewatch/ratewatch/server/config"
)

const description = `Watches the requests that Envoy proxies, and alerts when a key or route is over its rate.

To begin, run "ratewatch serve", and add what "ratewatch envoy-config" prints to Envoy.`

type commands struct {
	Config string `placeholder:"FILE" env:"RATEWATCH_CONFIG" help:"The configuration file. Without one, the defaults apply."`

	Serve serveCommand `cmd:"" help:"Watch traffic and deliver alerts."`
	Check checkCommand `cmd:"" help:"Check a configuration as the server would."`
	envoyCommands
	backtestCommands
	deliveryCommands
	Fingerprint fingerprintCommand        `cmd:"" help:"Show the fingerprint by which alerts name a key."`
	Version     versionCommand            `cmd:"" help:"Show the version."`
	Completion  kongcompletion.Completion `cmd:"" help:"Set up completion for bash, zsh or fish."`
}

// app is what every command runs with.
type app struct {
	ctx            context.Context
	stdin          io.Reader
	stdout, stderr io.Writer
	configPath     string
}

// config loads the configuration without requiring the secrets of channels and stores.
func (a *app) config() (*config.Config, error) { return config.LoadPartial(a.configPath) }

// fullConfig loads the configuration as the server does.
func (a *app) fullConfig() (*config.Config, error) { return config.Load(a.configPath) }

func writeJSON[T any](to io.Writer, value T) error {
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A later signal ends the process at once. Not an immediate one: some supervisors signal both it and its group.
	context.AfterFunc(ctx, func() { time.AfterFunc(500*time.Millisecond, stop) })
	err := run(&app{ctx: ctx, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}, os.Args[1:])
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "ratewatch:", err)
	if _, usage := errors.AsType[*kong.ParseError](err); usage {
		fmt.Fprintln(os.Stderr, `Run "ratewatch --help" for usage.`)
		os.Exit(2)
	}
	os.Exit(1)
}

func run(a *app, args []string) error {
	var cli commands
	parser, err := kong.New(&cli, kong.Name("ratewatch"), kong.Description(description), kong.Writers(a.stdout, a.stderr),
		kong.WithHyphenPrefixedParameters(true), // for negative numbers
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}))
	if err != nil {
		return err
	}
	kongcompletion.Register(parser)
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help":
		args = append(args[1:], "--help")
	case args[0] == "--version":
		args[0] = "version"
	}
	parsed, err := parser.Parse(args)
	if err != nil {
		return err
	}
	a.configPath = cli.Config
	return parsed.Run(a)
}
