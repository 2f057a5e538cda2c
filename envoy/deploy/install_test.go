package deploy_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

// runsAlone has a binary find a burst in an empty folder, with an empty environment, and returns its version.
func runsAlone(t *testing.T, binary string) string {
	t.Helper()
	run := func(args ...string) string {
		cmd := exec.Command(binary, args...)
		cmd.Dir, cmd.Env, cmd.Stdin = t.TempDir(), []string{}, strings.NewReader("[1,1,1,1,1]")
		return testenv.Output(t, cmd)
	}
	require.Regexp(t, `"notifications": ?2\b`, run("replay", "--json"))
	return run("version")
}

func TestArchiveRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	dist, platform := t.TempDir(), runtime.GOOS+"_"+runtime.GOARCH
	testenv.Ratewatch(t) // compiles the packages once for all tests
	testenv.Output(t, exec.Command("make", "-C", testenv.Root(t), "dist", "DIST="+dist, "PLATFORMS="+platform, "VERSION=v9.8.7"))

	name := "ratewatch_v9.8.7_" + platform
	archive := filepath.Join(dist, name+".tar.gz")
	require.Equal(t, fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(read(t, archive))), name), read(t, filepath.Join(dist, "SHA256SUMS")))
	testenv.Output(t, exec.Command("tar", "-C", dist, "-xzf", archive))
	require.Contains(t, runsAlone(t, filepath.Join(dist, name, "ratewatch")), "v9.8.7")
}

func TestGoInstallRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	testenv.Ratewatch(t)
	install := exec.Command("go", "install", "-trimpath", "./cmd/ratewatch")
	install.Dir, install.Env = testenv.Root(t), append(os.Environ(), "GOBIN="+bin, "CGO_ENABLED=0")
	testenv.Output(t, install)
	require.NotEmpty(t, runsAlone(t, filepath.Join(bin, "ratewatch")))
}
