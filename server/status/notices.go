package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/filter/intake"
)

// Notice is something wrong, or probably wrong, and what to do about it.
type Notice struct {
	Code    string `json:"code"`
	About   string `json:"about,omitempty"` // the rule or route, if it is about one
	Urgent  bool   `json:"urgent"`          // alerts are being lost or held up
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// Totals only rise, so comparing two shows what is still going on.
type Totals struct {
	Intake     intake.Stats
	Evicted    int64
	Overflowed int64
}

// Facts are what notices are drawn from.
type Facts struct {
	Now, MinuteAgo Totals
	SinceLoad      time.Duration
	Listen         string
	Rules          []Rule
	NeedsKey       bool
	ReloadError    string
	NeedsRestart   []string // settings that a reload cannot change
	StoreError     string
	Unstored       int
	FleetError     string
}

const (
	// Patience is how long a server waits before it logs that no Envoy has connected.
	Patience = 10 * time.Second
	// enough is how many requests make "none" and "all" mean something.
	enough = 20

	useGenerated = "Compare Envoy's configuration with what `ratewatch envoy-config` prints."
)

type notices []Notice

func (n *notices) when(holds bool, notice Notice) {
	if holds {
		*n = append(*n, notice)
	}
}

// Notices gives what is wrong now, the urgent first.
func (f *Facts) Notices() []Notice {
	found := notices{}
	f.outages(&found)
	f.envoy(&found)
	f.traffic(&found)
	f.rules(&found)
	return found
}

func (f *Facts) outages(n *notices) {
	n.when(f.StoreError != "", Notice{"store_down", "", true,
		fmt.Sprintf("Alerts cannot be stored, so none is being sent: %s.", f.StoreError),
		fmt.Sprintf("Restore the database. %d changes wait in memory and will then go out.", f.Unstored)})
	n.when(f.FleetError != "", Notice{"degraded", "", true,
		fmt.Sprintf("This node is cut off from the fleet's counts and judges only its own traffic: %s.", f.FleetError),
		"Restore Valkey. The node then catches up by itself."})
	n.when(f.Now.Overflowed > f.MinuteAgo.Overflowed, Notice{"too_many_alerts", "", true,
		"So many alerts are open that new breaches are being turned away.", "Raise the rule's threshold, or max_open_alerts."})
	n.when(f.ReloadError != "", Notice{"reload_failed", "", true,
		fmt.Sprintf("The changed configuration was refused, and the one before it is still in force: %s.", f.ReloadError),
		"Correct the file. `ratewatch check` gives the same verdict."})
	n.when(f.NeedsRestart != nil, Notice{"needs_restart", "", false,
		fmt.Sprintf("A reload cannot change these settings: %v.", f.NeedsRestart), "Restart ratewatch."})
	n.when(f.Now.Evicted > f.MinuteAgo.Evicted, Notice{"evicting", "", false,
		"Subjects are being forgotten while they still have counts, so a slow offender can be missed.", "Raise max_subjects."})
}

func (f *Facts) envoy(n *notices) {
	now, before := &f.Now.Intake, &f.MinuteAgo.Intake
	n.when(!now.EverConnected, Notice{"no_envoy", "", false,
		fmt.Sprintf("No Envoy has connected to %s.", f.Listen),
		"Add what `ratewatch envoy-config` prints to Envoy. It connects on its first request."})
	n.when(now.EverConnected && now.Connections == 0 && before.Connections == 0, Notice{"envoy_gone", "", false,
		"No Envoy is connected any more.", "If traffic is flowing, check that Envoy can reach " + f.Listen + "."})
	n.when(now.Blocking > before.Blocking, Notice{"blocking", "", false,
		"Envoy is set to block: each request waits for ratewatch's reply.", "Set observability_mode: true on the filter."})
	n.when(now.LackingTime > before.LackingTime, Notice{"no_time", "", false,
		"Envoy does not send request.time, so a stall can look like a burst.", useGenerated})
	n.when(now.LackingAddress > before.LackingAddress, Notice{"no_address", "", false,
		"A rule needs the client's address, but Envoy does not send source.address.", useGenerated})
	n.when(now.LackingStatus > before.LackingStatus, Notice{"no_status", "", false,
		"A rule needs the response's status, but Envoy does not send it.", useGenerated})
	n.when(now.LackingHeader > before.LackingHeader, Notice{"no_header", "", false,
		"A rule needs the path, host or method, but Envoy does not forward it.", useGenerated})
	for _, fault := range now.Faults {
		n.when(time.Since(fault.LastSeen) < 10*time.Minute, Notice{"bad_metadata", fault.Route, false,
			fmt.Sprintf("Envoy's %s was refused and is ignored: %s.", fault.Name, fault.Err), "Correct it in Envoy's configuration."})
	}
}

func (f *Facts) traffic(n *notices) {
	now := &f.Now.Intake
	noKeys := now.Requests >= enough && now.Keyless >= now.Requests
	n.when(f.NeedsKey && noKeys, Notice{"no_key", "", false,
		"No request has had a key, so rules that count by key see nothing.",
		"Set key.from to where your keys are, and update Envoy from `ratewatch envoy-config` so that it forwards them."})
	for _, route := range now.KeylessRoutes {
		n.when(f.NeedsKey && !noKeys, Notice{"keyless_route", route.Name, false,
			fmt.Sprintf("No request on route %q has had a key.", route.Name),
			"If it should, add its key's source with `ratewatch envoy-config --key SOURCE`."})
	}
	n.when(now.Addressed >= enough && now.OnlyAddress.IsValid(), Notice{"one_address", "", false,
		fmt.Sprintf("Every request has come from %s, so rules by address count all clients as one.", now.OnlyAddress),
		"If that is a load balancer, set trusted_hops and update Envoy from `ratewatch envoy-config`."})
}

func (f *Facts) rules(n *notices) {
	heard := false
	for _, rule := range f.Rules {
		n.when(!rule.Matched && f.Now.Intake.Requests >= enough && f.SinceLoad >= Patience, Notice{"rule_idle", rule.Name, false,
			fmt.Sprintf("Rule %q has matched no request.", rule.Name),
			"Check its `when`, and that requests have what its `per` counts by."})
		n.when(rule.Doubts != nil, Notice{"plans_mismatch", rule.Name, false,
			strings.Join(rule.Doubts, " "), "Correct the rule or the table, unless that is meant."})
		heard = heard || slices.ContainsFunc(rule.Levels, func(l Level) bool { return len(l.Notify) > 0 || l.Publish })
	}
	n.when(!heard && len(f.Rules) > 0, Notice{"no_channel", "", false,
		"No rule notifies a channel, so alerts reach only the log and the console.", "Add a channel under `channels`."})
}
