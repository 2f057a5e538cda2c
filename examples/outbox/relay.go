package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"
)

type event struct {
	Topic   string `json:"topic"`
	Version int64  `json:"version"`
	Value   int64  `json:"value"`
}

// relay moves the outbox to ratewatch. Run one at a time, since versions must arrive in order.
type relay struct {
	db         *sql.DB
	url, token string
}

// drain publishes the rows, oldest first, until none is left or one fails.
func (r relay) drain(ctx context.Context) error {
	for {
		var id int64
		var next event
		err := r.db.QueryRowContext(ctx, `SELECT id, 'sku.' || sku, version, cents FROM outbox ORDER BY id LIMIT 1`).
			Scan(&id, &next.Topic, &next.Version, &next.Value)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := r.publish(ctx, next); err != nil {
			return fmt.Errorf("publish %s version %d: %w", next.Topic, next.Version, err)
		}
		if _, err := r.db.ExecContext(ctx, `DELETE FROM outbox WHERE id = ?`, id); err != nil {
			return err
		}
	}
}

func (r relay) publish(ctx context.Context, next event) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	body, err := json.Marshal(next)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+"/v1/events", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+r.token)
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	reason, err := io.ReadAll(io.LimitReader(reply.Body, 4096))
	if reply.StatusCode == http.StatusConflict { // no retry can succeed, and the row would hold up every later one
		log.Printf("giving up on a row: %s", reason)
		return nil
	}
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("%s: %s", reply.Status, reason)
	}
	return err
}
