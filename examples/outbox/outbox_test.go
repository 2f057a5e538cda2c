package main

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/api/apitest"
)

func TestEachPriceReachesTheWatcherOnceThoughAnAnswerIsLost(t *testing.T) {
	rig, ctx := apitest.Start(t), t.Context()
	var answering atomic.Bool
	handler := api.New(rig.Options)
	client := apitest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answering.Swap(true) {
			handler.ServeHTTP(w, r)
			return
		}
		handler.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}))
	require.NoError(t, rig.Options.Dispatcher.PutWatcher(ctx, dispatch.Watcher{Topic: "sku.42", ID: "buyer-1", Channel: "hook", Address: "phone"}))

	path := filepath.Join(t.TempDir(), "shop.db")
	require.NoError(t, run(path, client.URL, []string{"set", "42", "5000"}))
	require.NoError(t, run(path, client.URL, []string{"set", "42", "3999"}))
	db, err := openShop(ctx, path)
	require.NoError(t, err)
	defer db.Close()
	relay := relay{db: db, url: client.URL, token: client.Token}
	require.ErrorContains(t, relay.drain(ctx), "sku.42 version 1")
	require.NoError(t, relay.drain(ctx))

	first, second := rig.Hook(t).Data, rig.Hook(t).Data
	require.Equal(t, []string{"5000", "3999", "5000"}, []string{first.Value.String(), second.Value.String(), second.Previous.String()})
	deliveries, err := client.Deliveries(ctx, dispatch.Filter{})
	require.NoError(t, err)
	require.Len(t, deliveries.Items, 2)
}

func TestARowThatConflictsDoesNotHoldUpTheRest(t *testing.T) {
	rig, ctx := apitest.Start(t), t.Context()
	client := apitest.Serve(t, api.New(rig.Options))
	require.NoError(t, rig.Options.Dispatcher.PutWatcher(ctx, dispatch.Watcher{Topic: "sku.43", ID: "buyer-1", Channel: "hook", Address: "phone"}))
	db, err := openShop(ctx, filepath.Join(t.TempDir(), "shop.db"))
	require.NoError(t, err)
	defer db.Close()
	relay := relay{db: db, url: client.URL, token: client.Token}
	require.NoError(t, relay.publish(ctx, event{Topic: "sku.42", Version: 7}))

	require.NoError(t, setPrice(ctx, db, "42", 3999))
	require.NoError(t, setPrice(ctx, db, "43", 1250))
	require.NoError(t, relay.drain(ctx))
	require.Equal(t, "1250", rig.Hook(t).Data.Value.String())
}

func TestAPriceIsNotSavedWithoutItsOutboxRow(t *testing.T) {
	db, err := openShop(t.Context(), filepath.Join(t.TempDir(), "shop.db"))
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec(`CREATE TRIGGER fail BEFORE INSERT ON outbox BEGIN SELECT RAISE(ABORT, 'the disk is full'); END`)
	require.NoError(t, err)

	require.ErrorContains(t, setPrice(t.Context(), db, "42", 3999), "the disk is full")
	var prices int
	require.NoError(t, db.QueryRow(`SELECT count(*) FROM prices`).Scan(&prices))
	require.Zero(t, prices)
}
