package server

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/status"
)

// health is what the server remembers of itself from second to second.
type health struct {
	mu                  sync.Mutex
	startedAt, loadedAt time.Time
	reload              status.Reload
	reloadFailures      int64
	samples             []sample // the last minute's, oldest first
	status              status.Status
}

type sample struct {
	status.Totals
	at          time.Time
	evictedBusy int64
}

const (
	samplesKept = 60
	rateSamples = 3
)

func (h *health) begin() {
	h.startedAt = time.Now()
	h.samples = []sample{{at: h.startedAt}}
	h.reloaded(nil)
}

func (h *health) reloaded(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reload = (status.Reload{Time: time.Now().UTC()}); err == nil {
		h.loadedAt = h.reload.Time
	} else {
		h.reload.Error = err.Error()
		h.reloadFailures++
	}
}

// tick does the housekeeping of each second, and logs the notices.
func (s *server) tick(ctx context.Context) {
	var journal status.Journal
	every(ctx, time.Second, func() {
		s.engine.Tick(s.now())
		notices := slices.DeleteFunc(slices.Clone(s.examine().Notices), func(notice status.Notice) bool {
			return notice.Code == "no_envoy" && time.Since(s.health.startedAt) < status.Patience
		})
		journal.Tell(ctx, s.log, notices, time.Now())
	})
}

// examine works the status out afresh.
func (s *server) examine() status.Status {
	ready, counts := s.current.Load(), s.engine.Stats()
	now := sample{at: time.Now(), Intake: s.intake.Stats()}
	_, now.Overflowed = s.tracker.Stats()
	report := status.Status{
		Version: s.Version, Time: now.at.UTC(), Envoys: now.Intake.Connections, Requests: now.Intake.Requests,
		Notifications: counts.Notifications, Fleet: s.fleet != nil, Rules: status.DescribeRules(s.engine, ready.Notify, ready.Origin()),
	}
	report.Node, _ = os.Hostname()
	for _, table := range counts.Tables {
		report.Subjects += table.Quiet + table.Busy
		now.Evicted, now.evictedBusy = now.Evicted+table.Evicted, now.evictedBusy+table.EvictedBusy
	}
	facts := status.Facts{
		Now: now.Totals, Listen: s.intake.Addr().String(), Rules: report.Rules, NeedsRestart: needsRestart(s.first.Config, ready.Config),
		NeedsKey: slices.ContainsFunc(s.engine.Rules(), func(rule rules.RuleInfo) bool { return rule.Needs.Has(rules.NeedsKey) }),
	}
	facts.StoreError, facts.Unstored = s.storeFailure()
	if s.fleet != nil {
		facts.FleetError = s.fleet.failure()
	}

	h := &s.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.evictedBusy > h.samples[len(h.samples)-1].evictedBusy {
		s.blind()
	}
	lately := h.samples[max(0, len(h.samples)-rateSamples)]
	report.Rate = float64(now.Intake.Requests-lately.Intake.Requests) / max(1, now.at.Sub(lately.at).Seconds())
	facts.MinuteAgo, facts.SinceLoad, facts.ReloadError = h.samples[0].Totals, now.at.Sub(h.loadedAt), h.reload.Error
	report.StartedAt, report.Degraded, report.Reload, report.Notices = h.startedAt.UTC(), facts.FleetError != "", h.reload, facts.Notices()
	report.Reload.Path = s.ConfigPath
	h.samples, h.status = append(h.samples[max(0, len(h.samples)+1-samplesKept):], now), report
	return report
}

// Status implements status.Node. It is at most a second old.
func (s *server) Status() status.Status {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return s.health.status
}

// Peers implements status.Node.
func (s *server) Peers(ctx context.Context) []status.Status {
	peers := []status.Status{}
	for _, peer := range s.peers(ctx) {
		peers = append(peers, peer.Status)
	}
	return peers
}

// Top implements status.Node.
func (s *server) Top(ctx context.Context) []rules.Usage {
	subjects := s.engine.Leaders()
	for _, peer := range s.peers(ctx) {
		for rule, more := range peer.Leaders {
			subjects[rule] = append(subjects[rule], more...)
		}
	}
	shown := map[string]int{}
	return slices.DeleteFunc(s.usage(ctx, subjects), func(usage rules.Usage) bool {
		shown[usage.RuleID]++
		return usage.Count == 0 || shown[usage.RuleID] > rules.TopSubjects
	})
}

// Lookup implements status.Node.
func (s *server) Lookup(ctx context.Context, parts rules.Subject) []rules.Usage {
	return s.usage(ctx, s.engine.Lookup(parts))
}

func (s *server) usage(ctx context.Context, subjects map[string][]rules.Subject) []rules.Usage {
	// Without the fleet these are the node's own counts, and its status says that it is degraded.
	usages, _ := s.engine.Usage(ctx, subjects, s.now())
	return usages
}

// Fingerprint implements status.Node.
func (s *server) Fingerprint(key string) rules.Key {
	return filter.New(s.current.Load().Filter).Fingerprint(filter.Bare(key))
}

// Surveys implements status.Node.
func (s *server) Surveys() []rules.Survey { return s.engine.Surveys(s.now()) }
