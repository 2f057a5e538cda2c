package server

import (
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// leastHeadroom is the garbage allowed between collections. gRPC leaves a few kilobytes a request.
const leastHeadroom = 24 << 20

// tuneCollector sizes the garbage between collections by what a collection costs, which is the memory with
// pointers. Go's default sizes it by the whole heap, most of which is counts that have none: that doubles the
// memory and saves nothing. GOGC and GOMEMLIMIT still decide if they are set.
func tuneCollector(log *slog.Logger) (stop func()) {
	if _, err := memlimit.Set(memlimit.WithProvider(memlimit.FromCgroup)); err != nil {
		log.Debug("no container memory limit was found", "error", err)
	}
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	tuner := &collectorTuner{}
	tuner.afterCollection()
	return func() { tuner.stopped.Store(true) }
}

type collectorTuner struct {
	percent uint64
	stopped atomic.Bool
}

func (t *collectorTuner) afterCollection() {
	if t.stopped.Load() {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	metrics.Read(samples)
	live, scanned := max(samples[0].Value.Uint64(), 4<<20), samples[1].Value.Uint64()
	// Setting it stops the world, so small changes are left out.
	if percent := max(2, 100*max(leastHeadroom, scanned)/live); percent*8 < t.percent*7 || percent*7 > t.percent*8 {
		t.percent = percent
		debug.SetGCPercent(int(percent))
	}
	runtime.AddCleanup(new(*byte), (*collectorTuner).afterCollection, t)
}
