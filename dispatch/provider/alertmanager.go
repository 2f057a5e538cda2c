package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// Alertmanager hands alerts to Prometheus Alertmanager's API v2, and refreshes them while they fire.
type Alertmanager struct {
	// URL is Alertmanager's base URL, such as http://alertmanager:9093. List every replica of a cluster.
	URL []string `yaml:"url"`
	// Labels are added to each alert, for Alertmanager's routing. The default is none.
	Labels map[string]string `yaml:"labels"`
	// Refresh is how often a firing alert is sent again. One that misses four in a row expires. The default is 1m.
	Refresh strict.Duration `yaml:"refresh"`
	// Template rewords the summary and description annotations.
	Template Template `yaml:"template"`
}

const (
	alertsPath       = "/api/v2/alerts"
	refreshesToLapse = 4
	// replicaGrace is how long the other replicas may take once one has the alert.
	replicaGrace = time.Second
)

var (
	notLabelName        = regexp.MustCompile(`^[^a-zA-Z_]|\W`)
	alertmanagerDialect = dialect{
		outcomes: map[int]dispatch.Outcome{
			http.StatusBadRequest:          dispatch.OutcomeRefused,
			http.StatusUnprocessableEntity: dispatch.OutcomeRefused,
		},
		reason: func(body []byte) (reason string) {
			_ = json.Unmarshal(body, &reason) // Alertmanager's own reasons are JSON strings; a proxy's page is not shown
			return reason
		},
	}
)

type postableAlert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
	Link        string            `json:"generatorURL,omitempty"`
}

type alertmanager struct {
	replicas []*endpoint
	labels   map[string]string
	refresh  time.Duration
	wording  wording
}

func (s *Alertmanager) build() (_ sender, err error) {
	built := &alertmanager{labels: s.Labels, refresh: cmp.Or(s.Refresh.Std(), time.Minute)}
	if len(s.URL) == 0 {
		return nil, strict.Errorf("url", "missing: give Alertmanager's address, such as http://alertmanager:9093")
	}
	if built.refresh < 100*time.Millisecond {
		return nil, strict.Errorf("refresh", "must be at least 100ms")
	}
	for _, text := range s.URL {
		replica, err := operatorEndpoint(text)
		if err != nil {
			return nil, strict.In("url", err)
		}
		replica.url.Path = strings.TrimSuffix(strings.TrimRight(replica.url.Path, "/"), alertsPath) + alertsPath
		built.replicas = append(built.replicas, replica)
	}
	for name := range s.Labels {
		if name == "" || notLabelName.MatchString(name) {
			return nil, strict.Errorf("labels", "%q is not a label's name: use letters, digits and _", name)
		}
	}
	built.wording, err = s.Template.parse()
	return built, err
}

// traits asks for no digests, because grouping is Alertmanager's own job.
func (a *alertmanager) traits() dispatch.Traits {
	return dispatch.Traits{
		DefaultRate: dispatch.Rate{Count: 1000, Per: time.Second}, Deduplicates: true, Refresh: a.refresh,
	}
}

// Send counts one replica's acceptance as the cluster's, as Prometheus does: that replica will notify.
func (a *alertmanager) Send(ctx context.Context, message *dispatch.Message) dispatch.Result {
	if message.Watcher != nil {
		return refused("an Alertmanager channel cannot send to watchers")
	}
	alerts := []postableAlert{a.compose(message, time.Now())}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	results := make([]dispatch.Result, len(a.replicas))
	var sending sync.WaitGroup
	for i, replica := range a.replicas {
		sending.Go(func() {
			if results[i] = postJSON(ctx, replica, alerts, alertmanagerDialect); results[i].Outcome == dispatch.OutcomeAccepted {
				time.AfterFunc(replicaGrace, cancel)
			}
		})
	}
	sending.Wait()
	best := results[0]
	for _, result := range results {
		if result.Outcome == dispatch.OutcomeAccepted || best.Outcome == dispatch.OutcomeRefused {
			best = result
		}
	}
	return best
}

func (a *alertmanager) compose(message *dispatch.Message, now time.Time) postableAlert {
	event, v := message.Event, newView(message)
	title, body := a.wording.render(v)
	alert := postableAlert{
		Labels:      map[string]string{"alertname": cmp.Or(event.Group, v.Topic), "severity": severity(event.Lane)},
		Annotations: map[string]string{"summary": title, "description": body},
		StartsAt:    v.Since,
		EndsAt:      now.Add(refreshesToLapse * a.refresh),
	}
	for _, labels := range []map[string]string{v.Labels, a.labels} {
		for name, value := range labels {
			alert.Labels[notLabelName.ReplaceAllString(name, "_")] = value
		}
	}
	// Labels are an alert's whole identity there. With this one, a late resolve cannot end a later episode.
	alert.Labels["ratewatch_topic"] = v.Topic
	for _, link := range v.links() {
		if link.text == "Runbook" {
			alert.Annotations["runbook_url"] = link.url
		} else {
			alert.Link = link.url
		}
	}
	if v.Since.IsZero() {
		alert.StartsAt = v.Time
	}
	if v.Resolved {
		alert.EndsAt = v.Time
	}
	if alert.EndsAt.Before(alert.StartsAt) {
		alert.EndsAt = alert.StartsAt
	}
	return alert
}
