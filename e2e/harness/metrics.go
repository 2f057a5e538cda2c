package harness

import (
	"fmt"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metric sums the series of a counter or gauge that have all the labels, each given as "name=value".
func (n *Node) Metric(name string, labels ...string) float64 {
	n.t.Helper()
	text, err := get("http://"+n.Admin+"/metrics", "")
	must(n.t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	must(n.t, err)
	var sum float64
	for _, series := range families[name].GetMetric() {
		if hasLabels(series, labels) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
		}
	}
	return sum
}

func hasLabels(series *dto.Metric, labels []string) bool {
	for _, label := range labels {
		if !slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName()+"="+l.GetValue() == label }) {
			return false
		}
	}
	return true
}

// AwaitMetric waits until a metric has at least the wanted value, and returns the value that it has.
func (n *Node) AwaitMetric(want int, name string, labels ...string) (got int) {
	n.t.Helper()
	n.Await(func() error {
		if got = int(n.Metric(name, labels...)); got < want {
			return fmt.Errorf("%s%v is %d, want %d", name, labels, got, want)
		}
		return nil
	})
	return got
}

// Requests says how many requests the current run has seen.
func (n *Node) Requests() int {
	n.t.Helper()
	return int(n.Metric("ratewatch_requests_total"))
}

// AwaitRequests waits until the current run has seen so many requests, and fails if it has seen more.
func (n *Node) AwaitRequests(want int) {
	n.t.Helper()
	if got := n.AwaitMetric(want, "ratewatch_requests_total"); got != want {
		n.t.Fatalf("ratewatch counted %d requests of %d", got, want)
	}
}
