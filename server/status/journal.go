package status

import (
	"context"
	"log/slog"
	"time"
)

// retellAfter spaces the lines of a problem whose wording keeps changing, as one that names a port does.
const retellAfter = 30 * time.Second

// Journal logs each notice when it appears, and again when its cause has changed. Its zero value is ready.
type Journal struct{ told map[noticeID]telling }

type noticeID struct{ code, about string }

type telling struct {
	problem string
	at      time.Time
}

// Tell takes all the notices that hold now.
func (j *Journal) Tell(ctx context.Context, log *slog.Logger, notices []Notice, now time.Time) {
	told := map[noticeID]telling{}
	for _, notice := range notices {
		id := noticeID{notice.Code, notice.About}
		last, known := j.told[id]
		if !notice.loggedAtSource() && (!known || notice.Urgent && last.problem != notice.Problem && now.Sub(last.at) >= retellAfter) {
			level := slog.LevelWarn
			if notice.Urgent {
				level = slog.LevelError
			}
			log.Log(ctx, level, notice.Problem+" "+notice.Remedy, "notice", notice.Code)
			last = telling{notice.Problem, now}
		}
		told[id] = last
	}
	if degraded := (noticeID{code: "degraded"}); j.told[degraded].problem != "" && told[degraded].problem == "" {
		log.InfoContext(ctx, "this node has rejoined the fleet")
	}
	j.told = told
}

// loggedAtSource reports whether the part that met the problem has already logged it.
func (n *Notice) loggedAtSource() bool { return n.Code == "bad_metadata" || n.Code == "reload_failed" }
