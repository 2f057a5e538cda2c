// Package scripts_test runs scripts/tool as on a machine that has none of the programs.
package scripts_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

const (
	sudo = `[ "$1" = -n ] || exec "$@"`
	// aptGet has a source that is down, and installs a package's program once.
	aptGet = `for last; do :; done
case $last in
update) exit 100 ;;
build-essential) last=gcc ;;
esac
echo "Setting up $last"
ln -s sh "$PATH/$last"`
	// aptGetOfDebian12 has its package only when it is given a list of sources with the backports.
	aptGetOfDebian12 = `for last; do case $last in *SourceList=*) list=${last#*=} ;; esac; done
case $* in
indextargets*) echo file:/mirror ;;
*install*) [ "$list" ] && awk '/^deb file:.mirror bookworm-backports main$/ {ok = 1} END {exit !ok}' "$list" && ln -s sh "$PATH/$last" ;;
esac`
)

// bareMachine makes a folder to be the whole PATH, with the basic commands and these scripts.
func bareMachine(t *testing.T, scripts map[string]string) string {
	t.Helper()
	bin := t.TempDir()
	for name := range strings.FieldsSeq("sh bash env perl awk dirname mkdir rm ln touch") {
		path, err := exec.LookPath(name)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	for name, text := range scripts {
		require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+text), 0o700)) //nolint:gosec // a program
	}
	return bin
}

func tool(t *testing.T, bin, name string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("./tool", name)
	cmd.Env = []string{"PATH=" + bin, "RATEWATCH_TOOLS=" + t.TempDir()}
	return cmd
}

func TestAMissingPackageIsInstalledOnce(t *testing.T) {
	bin := bareMachine(t, map[string]string{"sudo": sudo, "apt-get": aptGet})
	for range 2 {
		for name, program := range map[string]string{"chromium": "chromium", "alertmanager": "prometheus-alertmanager", "gcc": "gcc"} {
			require.Equal(t, filepath.Join(bin, program), testenv.Output(t, tool(t, bin, name)))
		}
	}
}

func TestValkeyComesFromTheBackportsOnDebian12(t *testing.T) {
	bin := bareMachine(t, map[string]string{"sudo": sudo, "apt-get": aptGetOfDebian12})
	require.Equal(t, filepath.Join(bin, "valkey-server"), testenv.Output(t, tool(t, bin, "valkey")))
}

func TestOnlyAServiceThatWasJustInstalledIsStopped(t *testing.T) {
	bin := bareMachine(t, map[string]string{"sudo": sudo, "apt-get": aptGet, "systemctl": `echo "$*" >>"$PATH/calls"`})
	for _, name := range []string{"alertmanager", "alertmanager", "chromium"} {
		testenv.Output(t, tool(t, bin, name))
	}
	calls, err := os.ReadFile(filepath.Join(bin, "calls"))
	require.NoError(t, err)
	require.Equal(t, "disable --now prometheus-alertmanager\n", string(calls))
}

func TestWhatCannotBeInstalledSaysWhatToDo(t *testing.T) {
	bin := bareMachine(t, nil)
	for name, advice := range map[string]string{
		"chromium": "install chromium with your package manager",
		"promtool": "install prometheus with your package manager",
		"envoy":    "needs Python with pip; or set ENVOY",
	} {
		output, err := tool(t, bin, name).CombinedOutput()
		require.Error(t, err, name)
		require.Contains(t, string(output), advice)
	}
}
