package status_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/server/status"
)

func TestANoticeIsLoggedAgainOnlyForANewCause(t *testing.T) {
	var journal status.Journal
	logged := func(second int64, notices ...status.Notice) string {
		var lines strings.Builder
		journal.Tell(t.Context(), slog.New(slog.NewTextHandler(&lines, nil)), notices, time.Unix(second, 0))
		return lines.String()
	}
	down := func(cause string) status.Notice { return status.Notice{Code: "degraded", Urgent: true, Problem: cause} }

	require.Contains(t, logged(0, down("no such user")), "no such user")
	require.Empty(t, logged(1, down("permission denied")), "too soon")
	require.Contains(t, logged(30, down("permission denied")), "permission denied")
	require.Empty(t, logged(100, down("permission denied"), status.Notice{Code: "reload_failed", Problem: "bad"}))
	require.Contains(t, logged(101), "rejoined")
	require.Empty(t, logged(102))
}
