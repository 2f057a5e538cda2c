// Command outbox shows how another system publishes to ratewatch without losing or inventing a change.
// A shop commits a price and an outbox row in one transaction of its own database; a relay posts each
// row and only then deletes it. Repeating a version is harmless, so the relay may crash at any point.
//
//	outbox set 42 3999
//	RATEWATCH_TOKEN=... outbox relay
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"strconv"
	"time"
)

func main() {
	database := flag.String("db", "shop.db", "the shop's SQLite database")
	url := flag.String("url", "http://127.0.0.1:9003", "ratewatch's admin address")
	flag.Parse()
	if err := run(*database, *url, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(database, url string, args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	db, err := openShop(ctx, database)
	if err != nil {
		return err
	}
	defer db.Close()

	switch {
	case len(args) == 3 && args[0] == "set":
		cents, err := strconv.ParseInt(args[2], 10, 64)
		if err != nil {
			return err
		}
		return setPrice(ctx, db, args[1], cents)
	case len(args) == 1 && args[0] == "relay":
		for r := (relay{db: db, url: url, token: os.Getenv("RATEWATCH_TOKEN")}); ctx.Err() == nil; time.Sleep(time.Second) {
			if err := r.drain(ctx); err != nil {
				log.Print(err) // the row stays, and is tried again
			}
		}
		return nil
	default:
		return errors.New("usage: outbox set SKU CENTS, or outbox relay")
	}
}
