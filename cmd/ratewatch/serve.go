package main

import "github.com/ratewatch/ratewatch/server"

type serveCommand struct{}

func (*serveCommand) Run(app *app) error {
	return server.Run(app.ctx, server.Options{ConfigPath: app.configPath, Version: currentVersion(), Log: app.stderr})
}
