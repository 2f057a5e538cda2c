package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/e2e/load"
)

const stormKeys = 100_000

// storm is a node that so many keys can be put over their limit at once.
type storm struct {
	*harness.Node
	fired *harness.Tally
	call  *load.Template
	t     *testing.T
}

func startStorm(t *testing.T, moreChannels string) *storm {
	fired, number := harness.NewTally(t, stormKeys), harness.KeyNumbers(stormKeys)
	endpoint := harness.ServeHooks(t, func(hook *harness.Hook) int {
		fired.Add(number(hook), hook)
		return http.StatusOK
	})
	node := harness.StartNode(t, hourlyLimit(1)+endpoint.Channel()+moreChannels)
	return &storm{node, fired, node.Record("--intake", accessLog), t}
}

// breach puts the keys from first up to end over their limit.
func (s *storm) breach(first, end int) {
	_, err := load.GRPC{Address: s.Listen, Template: s.call, Keys: load.Sequence(first, 2)}.Run(s.t.Context(), 2*(end-first))
	require.NoError(s.t, err)
}

// slack keeps the titles of the messages that an incoming webhook gets.
type slack struct {
	mu     sync.Mutex
	titles []string
}

func (s *slack) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var message struct{ Text string }
	if err := json.NewDecoder(r.Body).Decode(&message); err != nil {
		http.Error(w, "invalid_payload", http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.titles = append(s.titles, message.Text)
	fmt.Fprint(w, "ok")
}

var digestTitle = regexp.MustCompile(`(\d+) more firing`)

// account counts the messages, and the alerts that they tell of.
func (s *slack) account() (messages, alerts int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, title := range s.titles {
		count := 1
		if digest := digestTitle.FindStringSubmatch(title); digest != nil {
			count, _ = strconv.Atoi(digest[1])
		}
		alerts += count
	}
	return len(s.titles), alerts
}

func TestStormReachesTheWebhookWholeAndSlackAsDigests(t *testing.T) {
	var people slack
	s := startStorm(t, fmt.Sprintf("  - {name: people, digest: {every: 5s}, slack: {url: %q}}", "http://"+harness.Serve(t, people.ServeHTTP)))
	s.breach(0, stormKeys)
	s.fired.Await(stormKeys)
	harness.Await(t, func() error {
		if _, alerts := people.account(); alerts != stormKeys {
			return fmt.Errorf("Slack has heard of %d alerts", alerts)
		}
		return nil
	})
	messages, _ := people.account()
	require.Less(t, messages, 30)
	_, repeats := s.fired.Counts()
	require.Zero(t, repeats)
}

// A kill loses the breaches that were not yet committed, so in the end every key breaches again. A key whose
// committed alert was lost is then never heard of, since it is still open; one that fires twice has two ids.
func TestStormLosesNoCommittedAlertToTwentyKills(t *testing.T) {
	const kills = 20
	s := startStorm(t, "")
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range kills {
		s.breach(i*stormKeys/kills, (i+1)*stormKeys/kills)
		time.Sleep(time.Duration(random.Int64N(int64(500 * time.Millisecond))))
		s.Kill()
		s.Start()
	}
	before, _ := s.fired.Counts()
	require.Positive(t, before, "no kill came after a delivery")
	s.breach(0, stormKeys)
	s.fired.Await(stormKeys)
	_, repeats := s.fired.Counts()
	t.Logf("%d alerts were delivered amid the kills, and %d came twice", before, repeats)
}

func TestADigestNamesTheWorstOffendersByTheirPeaks(t *testing.T) {
	t.Parallel()
	messages := make(chan string, 100)
	slack := harness.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		messages <- string(body)
		fmt.Fprint(w, "ok")
	})
	node := harness.StartNode(t, `
rules: [{name: limit, window: 1h, threshold: 1}]
channels: [{name: chat, rate: 100/s, digest: {first: 1, every: 1s}, slack: {url: "http://`+slack+`"}}]`)
	node.Run("silence", "add", "--key", harness.Fingerprint("silenced"))
	envoy := node.StartEnvoy()
	envoy.Send(50, load.WithKey("silenced"), http.StatusOK)
	for key := range 20 {
		envoy.Send(2, load.WithKey(load.Key(key)), http.StatusOK)
	}
	envoy.Send(40, load.WithKey("worst"), http.StatusOK)
	node.AwaitRequests(130)
	envoy.Send(2, load.WithKey("last"), http.StatusOK) // so that a digest follows, however slow the machine
	envoy.Send(2, load.WithKey("very-last"), http.StatusOK)
	worst := regexp.MustCompile(`Worst 1[^,]*` + harness.Fingerprint("worst") + `[^,]*, with 40 requests`)
	harness.Await(t, func() error {
		for len(messages) > 0 {
			message := <-messages
			require.NotContains(t, message, harness.Fingerprint("silenced"))
			if worst.MatchString(message) {
				return nil
			}
		}
		return errors.New("no digest names the worst first")
	})
}
