package ledger

import (
	"bytes"
	"io"
	"math"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/alerts"
	"github.com/ratewatch/ratewatch/internal/testenv"
	"github.com/ratewatch/ratewatch/rules"
)

func TestNodesThatRaceMakeOneAlertAndOneEnd(t *testing.T) {
	w := sharedWorld(t)
	const subjects = batchSize + 20
	nodes, at := []*node{w.prepare(w.db, brief), w.prepare(w.db, brief), w.prepare(w.db, brief)}, time.Now().UnixNano()
	for _, n := range nodes {
		for _, key := range keysUpTo(subjects) {
			n.send(2, rules.Request{Key: key, Time: at})
		}
	}
	for _, n := range nodes {
		n.run()
	}
	w.messages(subjects, resolved)
	w.await("every node to finish", func() bool { return nodes[0].follows()+nodes[1].follows()+nodes[2].follows() == 0 })
	require.Equal(t, []int{subjects, 2 * subjects}, []int{w.count("alerts"), w.count("events")})
}

func TestNodesThatPickTheSameIdsBothGetThrough(t *testing.T) {
	w := sharedWorld(t)
	for i := range 2 {
		n := w.prepare(w.db, lasting)
		n.lastID = math.MaxInt64 / 2
		n.run().breach(rules.Key(i + 1))
		w.messages(i+1, firing)
	}
}

func TestADeadNodesAlertIsEndedByAnother(t *testing.T) {
	w := sharedWorld(t)
	heir := w.start(brief)
	w.await("the heir to have started", func() bool { return heir.heardFor(heir.timing.regroup) != nil })
	dead := w.start(brief)
	dead.sight.Store(&alerts.Sight{CutOff: true}) // so that it cannot end the alert first
	dead.breach(1)
	w.messages(1, firing)
	dead.stop()
	require.Equal(t, alerts.Recovered, reasonOf(t, w.messages(1, resolved)[0]))
	require.Equal(t, 2, w.count("events"))
}

func TestTheOthersKnowOfANodeThatIsCutOffUntilItIsBack(t *testing.T) {
	w := sharedWorld(t)
	other, cutOff := w.start(brief), w.start(brief)
	w.await("contact", func() bool { return other.heardFor(other.timing.regroup) != nil })
	require.False(t, other.AnyCutOff())
	cutOff.sight.Store(&alerts.Sight{CutOff: true})
	w.await("the word", other.AnyCutOff)
	cutOff.sight.Store(&alerts.Sight{})
	w.await("its end", func() bool { return !other.AnyCutOff() })
}

func TestABreachThatWasHeldUpJoinsItsEpisodeAndALaterOneDoesNot(t *testing.T) {
	w := sharedWorld(t)
	at := time.Now().UnixNano()
	w.start(brief).send(2, rules.Request{Key: 1, Time: at})
	w.messages(1, resolved)
	late := w.prepare(w.db, brief)
	late.send(2, rules.Request{Key: 1, Time: at + int64(time.Millisecond)})
	late.run()
	w.await("the late breach to be settled", func() bool { return late.follows() == 0 })
	require.Equal(t, 1, w.count("alerts"))
	late.breach(1)
	w.messages(2, firing)
}

func TestARuleEndsOnlyWhenNoNodeHasIt(t *testing.T) {
	w := sharedWorld(t)
	old, next := w.start(lasting), w.start(lasting)
	next.breach(1)
	w.messages(1, firing)
	next.load("[]")
	w.await("both to have spoken", func() bool { return next.heardFor(next.timing.checkLife+1500*time.Millisecond) != nil })
	require.Equal(t, 1, w.count("events"))
	old.load("[]")
	require.Equal(t, alerts.RuleChanged, reasonOf(t, w.messages(1, resolved)[0]))
}

func TestANodeWithAShorterCooldownWaitsForTheNodeThatFollowsALongerOne(t *testing.T) {
	w := sharedWorld(t)
	owner := w.start("[{name: r, window: 1s, threshold: 1, cooldown: 12s}]") // which extends its row every 4 s
	defer owner.offend(1)()
	w.messages(1, firing)
	next := w.start("[{name: r, window: 1s, threshold: 1000, cooldown: 100ms}]")
	w.await("the next to follow", func() bool { return next.follows() == 1 })
	time.Sleep(7 * time.Second)
	require.Equal(t, 1, w.count("events"))
}

// offend keeps a key over its rate until what it gives is called.
func (n *node) offend(key rules.Key) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
				n.breach(key)
			}
		}
	}()
	return func() { close(done) }
}

func TestAnOutageLosesNothingAndIsNoRecovery(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "fsync=off")
	w := newWorld(t, server.URL)
	const list = "[{name: r, window: 1s, threshold: 1, cooldown: 2s}]"
	owner := w.start(list)
	defer owner.offend(1)()
	w.messages(1, firing)
	bystander := w.start(list) // which sees none of the traffic, as in a pool
	w.await("the bystander to follow", func() bool { return bystander.follows() == 1 })

	server.Freeze()
	defer owner.offend(2)()
	w.await("the log", func() bool { return w.logged("stored=false") == 1 })
	time.Sleep(4 * time.Second) // the stored alert is now past its time
	server.Thaw()
	w.messages(2, firing)

	server.Kill()
	defer owner.offend(3)()
	w.await("the failure", func() bool { why, _ := owner.Failure(); return why != "" })
	server.Restart()
	w.messages(3, firing)
	w.await("the bystander to be back", func() bool { return bystander.heardFor(2*time.Second) != nil })
	require.Equal(t, 3, w.count("events"))
}

// loseAnswer relays to a database. Once armed, it lets the next firing commit and hangs up before the answer.
func loseAnswer(t *testing.T, source string, armed *atomic.Bool) string {
	parsed, err := url.Parse(source)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", parsed.Host)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		for buffer, fired := make([]byte, 64<<10), false; err == nil; {
			var size int
			size, err = client.Read(buffer)
			if fired = fired || bytes.Contains(buffer[:size], []byte(firing)); fired && bytes.Contains(buffer[:size], []byte("commit\x00")) && armed.Swap(false) {
				_ = client.Close()
			}
			_, _ = server.Write(buffer[:size])
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return strings.Replace(source, parsed.Host, listener.Addr().String(), 1)
}

func TestACommitWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	w := sharedWorld(t)
	var armed atomic.Bool
	armed.Store(true)
	n := w.prepare(newWorld(t, loseAnswer(t, w.source, &armed)).db, brief).run()
	n.breach(1)
	w.messages(1, resolved)
	require.Equal(t, []int{1, 1, 2}, []int{w.logged("cannot be stored"), w.logged("alert firing"), w.count("events")})
}
