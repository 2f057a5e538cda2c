package dispatch

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

// The benchmarks count deliveries or watchers as b.N, so run them with -benchtime 200000x.

// poster makes one signed POST for each message to a receiver in this process.
type poster struct {
	url      string
	client   *http.Client
	received atomic.Int64
	awaited  sync.Map // by topic, closed on acceptance
}

func newPoster(b *testing.B) *poster {
	p := &poster{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		p.received.Add(1)
		w.WriteHeader(http.StatusNoContent)
	}))
	b.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *poster) Send(ctx context.Context, message *Message) Result {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(message.Event.Data))
	if err != nil {
		return Result{Outcome: OutcomeRefused}
	}
	signature := hmac.New(sha256.New, []byte("a secret of twenty-four bytes"))
	signature.Write(append([]byte(message.ID), message.Event.Data...))
	request.Header.Set("Webhook-Id", message.ID)
	request.Header.Set("Webhook-Signature", base64.StdEncoding.EncodeToString(signature.Sum(nil)))
	response, err := p.client.Do(request)
	if err != nil {
		return Result{Outcome: OutcomeUnknown}
	}
	_ = response.Body.Close()
	if arrived, ok := p.awaited.LoadAndDelete(message.Event.Topic); ok {
		close(arrived.(chan struct{}))
	}
	return accepted
}

func (p *poster) awaitAll(count int) {
	for p.received.Load() < int64(count) {
		time.Sleep(time.Millisecond)
	}
}

func eachBenchStore(b *testing.B, bench func(b *testing.B, source string)) {
	for _, name := range []string{"sqlite", "postgres"} {
		b.Run(name, func(b *testing.B) {
			if b.N > 1 { // the trial run would only start a server
				source := stores["sqlite"](b)
				if name == "postgres" {
					source = testenv.StartPostgres(b).URL // the shared server does not wait for the disk
				}
				bench(b, source)
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "per-second")
			}
		})
	}
}

func benchNode(b *testing.B, source string, provider Provider, rate Rate) node {
	n := open(b, source, channel("hook", provider, func(c *Channel) { c.Rate = rate }))
	n.timing = defaultTiming
	return n
}

// probe times an action again and again until stop is called, and reports the 99th percentile.
func probe(b *testing.B, name string, action func(i int)) (stop func()) {
	var stopped atomic.Bool
	var probing sync.WaitGroup
	var times []time.Duration
	probing.Go(func() {
		for i := 0; !stopped.Load(); i++ {
			began := time.Now()
			action(i)
			times = append(times, time.Since(began))
			time.Sleep(40 * time.Millisecond)
		}
	})
	return func() {
		stopped.Store(true)
		probing.Wait()
		slices.Sort(times)
		b.ReportMetric(times[len(times)*99/100].Seconds()*1000, name+"-p99-ms")
	}
}

func (p *poster) probeAlerts(b *testing.B, n node, lane Lane) (stop func()) {
	return probe(b, string(lane), func(i int) {
		event, arrived := firing(i, "hook"), make(chan struct{})
		event.Topic, event.Lane = event.Topic+string(lane), lane
		p.awaited.Store(event.Topic, arrived)
		n.append(event)
		<-arrived
	})
}

func benchFanOut(b *testing.B, source string, rate Rate) {
	hook := newPoster(b)
	n := benchNode(b, source, hook, rate)
	n.fill("sku.42", "hook", b.N)
	n.run()
	b.ResetTimer()
	n.publish("sku.42", 1, "3999")
	defer hook.probeAlerts(b, n, Critical)()
	defer hook.probeAlerts(b, n, Bulk)()
	defer probe(b, "publish", func(i int) { n.publish("sku.7", int64(i+1), "1") })()
	hook.awaitAll(b.N)
	b.StopTimer()
}

func BenchmarkFanOut(b *testing.B) {
	eachBenchStore(b, func(b *testing.B, source string) { benchFanOut(b, source, unlimited) })
}

func BenchmarkLimitedTo10000(b *testing.B) {
	eachBenchStore(b, func(b *testing.B, source string) { benchFanOut(b, source, Rate{Count: 10_000, Per: time.Second}) })
}

func BenchmarkStorm(b *testing.B) {
	eachBenchStore(b, func(b *testing.B, source string) {
		hook := newPoster(b)
		n := benchNode(b, source, hook, unlimited)
		n.run()
		events := many(b.N, firing, "hook")
		for i := range events {
			events[i].Data = json.RawMessage(fmt.Sprintf(`{"id":"%07d","rule":"burst","subject":{"key":"sha256:%016x"},"count":4,"threshold":3,"window":"1s"}`, i, i))
			events[i].Details = []Detail{{"Count", "4 in 1s, against a limit of 3"}, {"Shape", "▁▁▁▁▁▁▁▂▅█"}, {"Request", "4bf92f3577b34da6a3ce929d0e0e4736"}}
		}
		b.ResetTimer()
		defer hook.probeAlerts(b, n, Critical)()
		for batch := range slices.Chunk(events, 1000) {
			n.append(batch...)
		}
		hook.awaitAll(b.N)
		b.StopTimer()
	})
}

func BenchmarkImport(b *testing.B) {
	for name, watcher := range map[string]func(i int) (topic, id string){
		"in-order": func(i int) (string, string) { return "sku.42", fmt.Sprint("w", i) },
		"shuffled": func(i int) (string, string) { return "sku.42", fmt.Sprintf("%016x", uint64(i)*0x9e3779b97f4a7c15) }, //nolint:gosec // i is not negative
		"topics":   func(i int) (string, string) { return fmt.Sprint("sku.", i), "w" },
	} {
		b.Run(name, func(b *testing.B) {
			eachBenchStore(b, func(b *testing.B, source string) {
				hook := newPoster(b)
				n := benchNode(b, source, hook, unlimited)
				n.run()
				defer hook.probeAlerts(b, n, Critical)()
				b.ResetTimer()
				_, err := n.Import(n.ctx, func(yield func(Watcher, error) bool) {
					for i := range b.N {
						topic, id := watcher(i)
						if !yield(Watcher{Topic: topic, ID: id, Channel: "hook", Address: hook.url + "/" + id}, nil) {
							return
						}
					}
				})
				b.StopTimer()
				require.NoError(b, err)
			})
		})
	}
}
