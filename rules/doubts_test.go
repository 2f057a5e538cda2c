package rules_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/rules/plans"
)

func TestARuleSaysWhereItAndThePlansTableDisagree(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plans.csv")
	require.NoError(t, os.WriteFile(path, []byte(`key,customer,plan
0000000000000001,acme,Pro
0000000000000002,acme,pro
0000000000000003,initech,free
0000000000000004,initech,pro
0000000000000005,hooli,
0000000000000006,,free
`), 0o600))
	table, err := plans.Load(path)
	require.NoError(t, err)
	for fields, want := range map[string][]string{
		"thresholds: {plan: {PRO: 1}, customer: {hooli: 1}}, exempt: {plan: free}": nil,
		"thresholds: {customer: {acme: 1}}, per: customer":                         nil,
		"thresholds: {plan: {pro: 1}}, threshold: 1":                               nil,
		"thresholds: {customer: {Acme: 1}}, exempt: {customer: [Acme, a, b, c, d, e, f]}": {
			`Rule r names a customer that the plans table lacks: "Acme", "a", "b", "c", "d", and 2 more.`,
		},
		"thresholds: {plan: {por: 1, free: 1}}, exempt: {plan: staff}": {
			`Rule r names a plan that no key is on: "por", "staff".`,
			`Rule r never judges a plan for which it has neither a threshold nor an exemption: "pro".`,
		},
		"thresholds: {plan: {pro: 1, free: 1}}, per: customer": {
			`Rule r judges a customer by the plan of each request's key, and some have keys on several plans: "initech".`,
		},
	} {
		text := "[{name: r, window: 1s, " + fields + "}]"
		var list rules.List
		require.NoError(t, strict.Decode([]byte(text), &list, nil))
		engine := rules.NewEngine(rules.Options{})
		engine.Load(rules.File{Rules: list, Accounts: table})
		_, err := engine.RouteRules("orders", "", text)
		require.NoError(t, err)
		require.Equal(t, want, engine.Rules()[0].Doubts, fields)
		require.Equal(t, want, engine.Rules()[1].Doubts, "from Envoy: %s", fields)
	}
}

func TestACustomersBetterPlanRelievesItsOpenAlert(t *testing.T) {
	var list rules.List
	require.NoError(t, strict.Decode([]byte("[{name: quota, window: 24h, per: [customer], thresholds: {plan: {free: 3, pro: 100}}}]"), &list, nil))
	var open []rules.Open
	engine := rules.NewEngine(rules.Options{Sink: func(r rules.Reading) {
		open = append(open, rules.Open{Check: r.Check, Subject: r.Subject.Clone(), SubjectID: r.SubjectID, Threshold: r.Threshold})
	}})
	putOn := func(plan string) []rules.Relief {
		path := filepath.Join(t.TempDir(), "plans.csv")
		require.NoError(t, os.WriteFile(path, []byte("key,customer,plan\n0000000000000001,acme,"+plan), 0o600))
		table, err := plans.Load(path)
		require.NoError(t, err)
		engine.Load(rules.File{Rules: list, Accounts: table})
		reliefs, err := engine.Relieve(t.Context(), open)
		require.NoError(t, err)
		return reliefs
	}
	putOn("free")
	for range 4 {
		engine.Observe(&rules.Request{Time: start, Stage: rules.Whole, Key: 1})
	}
	require.Empty(t, putOn("free"))
	for key := 2; key < 20; key++ { // wherever the table keeps the other key
		require.Empty(t, putOn(fmt.Sprintf("free\n%016x,acme,pro", key)), "the key that breached is still on its plan")
	}
	reliefs := putOn("pro")
	require.Len(t, reliefs, 1)
	require.Zero(t, reliefs[0].AboveUntil)
}
