package dispatch

import (
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/sony/gobreaker/v2"
)

const (
	tripAfter   = 16   // failures in a row
	maxBreakers = 4096 // failing addresses remembered in one lane of one channel
	maxHolds    = 1000
	maxHold     = time.Hour
)

// destination is where a message's request goes. Both parts are empty for the channel's own provider, which also
// carries the messages for addresses that are not URLs.
type destination struct{ url, host string }

func destinationOf(watcher *Recipient) destination {
	if watcher == nil {
		return destination{}
	}
	_, rest, isURL := strings.Cut(watcher.Address, "://")
	if !isURL {
		return destination{}
	}
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	return destination{url: watcher.Address, host: rest[strings.LastIndexByte(rest, '@')+1:]}
}

// holds are the hosts that have asked to be left alone for a while.
type holds struct {
	mu    sync.Mutex
	until map[string]time.Time
}

func (h *holds) add(host string, length time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if h.until == nil {
		h.until = map[string]time.Time{}
	}
	if len(h.until) >= maxHolds {
		maps.DeleteFunc(h.until, func(_ string, until time.Time) bool { return until.Before(now) })
	}
	if old, known := h.until[host]; (known || host == "" || len(h.until) < maxHolds) && now.Add(length).After(old) {
		h.until[host] = now.Add(length)
	}
}

func (h *holds) left(host string) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if until, ok := h.until[host]; ok {
		return time.Until(until)
	}
	return 0
}

// breakers has one breaker for each URL that has failed lately. A healthy URL costs nothing.
type breakers struct {
	failing *lru.Cache[string, *gobreaker.TwoStepCircuitBreaker[struct{}]]
}

var (
	errFailed  = errors.New("failed")
	errUntried = errors.New("untried")
)

func newBreakers() breakers {
	failing, _ := lru.New[string, *gobreaker.TwoStepCircuitBreaker[struct{}]](maxBreakers) // fails only for a size below one
	return breakers{failing}
}

// allow gives leave for an attempt. Report is nil where there is no breaker yet.
func (b breakers) allow(url string) (report func(error), ok bool) {
	breaker, known := b.failing.Get(url)
	if !known {
		return nil, true
	}
	report, err := breaker.Allow()
	return report, err == nil
}

func (b breakers) record(url string, report func(error), failed bool, openFor time.Duration) {
	if !failed {
		if report != nil {
			b.failing.Remove(url)
		}
		return
	}
	if report == nil {
		b.failing.ContainsOrAdd(url, gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
			Timeout:     openFor,
			ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= tripAfter },
			IsExcluded:  func(err error) bool { return errors.Is(err, errUntried) },
		}))
		report, _ = b.allow(url)
	}
	if report != nil {
		report(errFailed)
	}
}

func (b breakers) open() (count int) {
	for _, breaker := range b.failing.Values() {
		if breaker.State() == gobreaker.StateOpen {
			count++
		}
	}
	return count
}
