package dispatch

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
)

func collect(t *testing.T, reader metric.Reader) map[string]float64 {
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	values := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		var points []metricdata.DataPoint[float64]
		switch data := m.Data.(type) {
		case metricdata.Sum[float64]:
			points = data.DataPoints
		case metricdata.Gauge[float64]:
			points = data.DataPoints
		case metricdata.Histogram[float64]:
			values[m.Name] = float64(data.DataPoints[0].Count)
		}
		for _, point := range points {
			values[m.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
		}
	}
	return values
}

func TestAttemptsAreCountedAndLinkedToTheirCauseAcrossARestart(t *testing.T) {
	t.Parallel()
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	source, traced, hook := stores["sqlite"](t), firing(1, "hook"), &sink{}
	traced.TraceParent = "00-" + traceID + "-00f067aa0ba902b7-01"
	open(t, source).append(traced, firing(2, "hook"))
	failed := false
	hook.answer(func(_ context.Context, m *Message) Result {
		if m.Event.TraceParent != "" && !failed {
			failed = true
			return Result{Outcome: OutcomeUnknown}
		}
		return accepted
	})
	reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
	n := openWith(t, source, Settings{}, Options{
		Meter:  metric.NewMeterProvider(metric.WithReader(reader)).Meter("test"),
		Tracer: trace.NewTracerProvider(trace.WithSpanProcessor(spans)).Tracer("test"),
	}, channel("hook", hook))
	n.recount()
	require.InDelta(t, 2, collect(t, reader)["ratewatch_delivery_backlog channel=hook,lane=bulk"], 0)
	stop := n.run()
	n.drain()
	stop()

	require.Subset(t, collect(t, reader), map[string]float64{
		"ratewatch_deliveries_total channel=hook,lane=bulk,state=accepted":         2,
		"ratewatch_delivery_attempts_total channel=hook,lane=bulk,outcome=unknown": 1,
		"ratewatch_delivery_duplicates_total channel=hook,lane=bulk":               1,
		"ratewatch_delivery_latency_seconds":                                       2,
	})
	require.Len(t, spans.Ended(), 2, "an event without a trace costs no span")
	for _, attempt := range spans.Ended() {
		require.Equal(t, traceID, attempt.Links()[0].SpanContext.TraceID().String())
	}
}
