package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by the Makefile. `go install` leaves it to the module's own.
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "dev"
}

type versionCommand struct {
	JSON bool `help:"Print JSON."`
}

func (c *versionCommand) Run(app *app) error {
	build := struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{currentVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if c.JSON {
		return writeJSON(app.stdout, build)
	}
	_, err := fmt.Fprintf(app.stdout, "ratewatch %s (%s, %s)\n", build.Version, build.Go, build.Platform)
	return err
}
