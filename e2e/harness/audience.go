package harness

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/e2e/load"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// Stores are the names that StoreSettings knows.
var Stores = []string{"sqlite", "postgres"}

// StoreSettings are the settings that keep a node's alerts and deliveries in a new database of this kind.
func StoreSettings(t T, store string) string {
	t.Helper()
	if store == "sqlite" {
		return ""
	}
	return fmt.Sprintf("\nfleet: {database: %q}\n", testenv.StartPostgres(t).URL)
}

// WatchersFile writes a file to import, of so many watchers on the channel "hook", and returns its path.
func WatchersFile(t T, watchers int) string {
	t.Helper()
	file, err := os.Create(filepath.Join(testenv.TempDir(t), "watchers.csv"))
	must(t, err)
	defer file.Close()
	out := bufio.NewWriter(file)
	fmt.Fprintln(out, "id,channel,address")
	for i := range watchers {
		fmt.Fprintf(out, "user-%d,hook,device-%[1]d\n", i)
	}
	must(t, out.Flush())
	return file.Name()
}

// WatcherNumber gives the row of such a file that a webhook is for, from zero, or -1.
func WatcherNumber(hook *Hook) int {
	number, err := strconv.Atoi(strings.TrimPrefix(hook.Data.Watcher, "user-"))
	if err != nil {
		return -1
	}
	return number
}

// KeyNumbers returns a function that gives the number of the load.Key, among the first so many,
// that an alert is about, or -1.
func KeyNumbers(keys int) func(*Hook) int {
	numbers := make(map[string]int, keys)
	for i := range keys {
		numbers[Fingerprint(load.Key(i))] = i + 1
	}
	return func(hook *Hook) int { return numbers[hook.Data.Subject["key"]] - 1 }
}
