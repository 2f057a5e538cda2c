package dispatch

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// hottestTopics bounds the one label that users' text reaches.
const hottestTopics = 5

type meters struct {
	latency            metric.Float64Histogram
	coalesced, refused atomic.Int64
}

// report gives one value of an instrument.
type report func(value float64, labels ...attribute.KeyValue)

type reading struct {
	name, help string
	read       func(report)
}

func (d *Dispatcher) instrument() (err error) {
	meter := d.options.Meter
	d.meters.latency, err = meter.Float64Histogram("ratewatch_delivery_latency_seconds",
		metric.WithDescription("Time from an event's commit until a provider accepted it."),
		metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60, 300, 3600))
	for _, r := range d.counters() {
		_, failed := meter.Float64ObservableCounter(r.name, metric.WithDescription(r.help), metric.WithFloat64Callback(r.observe))
		err = errors.Join(err, failed)
	}
	for _, r := range d.gauges() {
		_, failed := meter.Float64ObservableGauge(r.name, metric.WithDescription(r.help), metric.WithFloat64Callback(r.observe))
		err = errors.Join(err, failed)
	}
	return err
}

func (r reading) observe(_ context.Context, observer metric.Float64Observer) error {
	r.read(func(value float64, labels ...attribute.KeyValue) {
		observer.Observe(value, metric.WithAttributes(labels...))
	})
	return nil
}

func (d *Dispatcher) counters() []reading {
	return []reading{
		{"ratewatch_deliveries_total", "Deliveries that ended, by state.", d.byPump(func(p *pump, report report) {
			for state := Accepted; state <= Dropped; state++ {
				report(float64(p.counts.ended[state].Load()), attribute.Stringer("state", state))
			}
		})},
		{"ratewatch_delivery_attempts_total", "Attempts, by outcome.", d.byPump(func(p *pump, report report) {
			for outcome, name := range outcomeNames {
				report(float64(p.counts.outcomes[outcome].Load()), attribute.String("outcome", name))
			}
		})},
		{"ratewatch_delivery_duplicates_total", "Attempts made after one whose outcome was unknown.", d.byPump(func(p *pump, report report) {
			report(float64(p.counts.duplicates.Load()))
		})},
		{"ratewatch_events_coalesced_total", "Published versions that took over a fan-out which had not begun.", func(report report) {
			report(float64(d.meters.coalesced.Load()))
		}},
		{"ratewatch_events_refused_total", "Publications refused because too many fan-outs were waiting.", func(report report) {
			report(float64(d.meters.refused.Load()))
		}},
		{"ratewatch_delivery_database_errors_total", "Steps of delivery that the database failed.", func(report report) {
			failures, _ := d.health.state()
			report(float64(failures))
		}},
	}
}

func (d *Dispatcher) gauges() []reading {
	return []reading{
		{"ratewatch_delivery_backlog", "Deliveries that have not ended.", d.byPump(func(p *pump, report report) {
			report(float64(d.census.Load().deliveries[route{p.out.name, p.lane.rank()}].count))
		})},
		{"ratewatch_delivery_oldest_age_seconds", "Age of the oldest delivery that has not ended.", d.byPump(func(p *pump, report report) {
			c := d.census.Load()
			report(c.age(c.deliveries[route{p.out.name, p.lane.rank()}]))
		})},
		{"ratewatch_delivery_open_breakers", "Destinations whose breaker is open.", d.byPump(func(p *pump, report report) {
			report(float64(p.breakers.open()))
		})},
		{"ratewatch_dead_letters", "Dead letters in the database, up to 100000.", func(report report) { report(float64(d.census.Load().dead)) }},
		{"ratewatch_lane_paused", "1 while the lane is paused.", d.byLane(func(c *census, rank int) float64 { return float64(oneIf(c.paused[rank])) })},
		{"ratewatch_fanout_ranges", "Ranges of watchers that are yet to become deliveries.", d.byLane(func(c *census, rank int) float64 {
			return float64(c.ranges[rank].count)
		})},
		{"ratewatch_fanout_lag_seconds", "How long the oldest unfinished fan-out has been due.", d.byLane(func(c *census, rank int) float64 {
			return c.age(c.ranges[rank])
		})},
		{"ratewatch_fanout_topic_left", "Deliveries left, for the five topics with the most.", func(report report) {
			for _, topic := range d.census.Load().hottest {
				report(float64(topic.Left), attribute.String("topic", topic.Topic))
			}
		}},
	}
}

func (c *census) age(waiting backlog) float64 {
	return span(max(c.now-waiting.oldest, 0) * oneIf(waiting.count > 0)).Seconds()
}

func (d *Dispatcher) byPump(read func(*pump, report)) func(report) {
	return func(report report) {
		for _, out := range d.setup.Load().order {
			for _, pump := range out.pumps {
				read(pump, func(value float64, labels ...attribute.KeyValue) {
					report(value, slices.Concat(pump.labels, labels)...)
				})
			}
		}
	}
}

func (d *Dispatcher) byLane(read func(*census, int) float64) func(report) {
	return func(report report) {
		for rank, lane := range lanes {
			report(read(d.census.Load(), rank), attribute.String("lane", string(lane)))
		}
	}
}
