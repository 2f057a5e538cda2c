package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

func TestEnvoyDemo(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(testenv.TempDir(t), "demo")
	testenv.Output(t, exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./demo"))

	// start also returns a wait for a pattern in the demo's output, which gives the pattern's last group.
	start := func(t *testing.T, args ...string) (demo *testenv.Process, await func(pattern string) string) {
		temp, cmd := testenv.TempDir(t), exec.Command(binary, args...)
		cmd.Env = append(os.Environ(), "TMPDIR="+temp)
		demo = testenv.Start(t, cmd)
		await = func(pattern string) string {
			var match []string
			harness.Await(t, func() error {
				if match = regexp.MustCompile(pattern).FindStringSubmatch(demo.Log()); match == nil {
					return fmt.Errorf("the demo has not printed %s", pattern)
				}
				return nil
			})
			return match[len(match)-1]
		}
		addresses := []string{await(`Envoy +http://(\S+)\n`), await(`Console +http://(\S+)/#token=`)}
		t.Cleanup(func() {
			left, err := filepath.Glob(filepath.Join(temp, "ratewatch-*", "*"))
			require.NoError(t, err)
			require.Empty(t, left)
			for _, address := range addresses {
				listener, err := net.Listen("tcp", address)
				require.NoError(t, err, "a program is still running")
				require.NoError(t, listener.Close())
			}
		})
		return demo, await
	}

	t.Run("ends by itself", func(t *testing.T) {
		demo, _ := start(t, "-stay", "0")
		require.NoError(t, demo.Wait())
		offender := harness.Fingerprint("runaway-script")
		require.Regexp(t, `(?s)alert.firing +burst +`+offender+`.*alert.resolved +burst +`+offender+` +recovered`, demo.Log())
	})
	t.Run("takes the curl line and ends on Ctrl-C", func(t *testing.T) {
		demo, await := start(t, "-stay", "1h")
		testenv.Output(t, exec.Command("sh", "-c", await(`curl .*`)))
		await(`alert.firing +burst +` + harness.Fingerprint("my-key"))
		demo.Signal(syscall.SIGINT)
		require.NoError(t, demo.Wait())
	})
}
