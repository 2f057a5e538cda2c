package server

import (
	"maps"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ratewatch/ratewatch/server/config"
)

// pollEvery is how often files are looked at. Polling follows a ConfigMap's symlinks, a bind mount and a
// network folder alike, which change notifications do not.
const pollEvery = 200 * time.Millisecond

// fileWatch notices SIGHUP, and files that have changed and then held still.
type fileWatch struct {
	path         string // of the configuration
	hangups      chan os.Signal
	loaded, last map[string]stamp
}

// stamp is the zero value for a file that cannot be seen.
type stamp struct {
	inode    uint64
	size     int64
	modified int64
}

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}
	}
	s := stamp{size: info.Size(), modified: info.ModTime().UnixNano()}
	if system, ok := info.Sys().(*syscall.Stat_t); ok {
		s.inode = system.Ino
	}
	return s
}

func watch(path string) *fileWatch {
	w := &fileWatch{path: path, hangups: make(chan os.Signal, 1)}
	signal.Notify(w.hangups, syscall.SIGHUP)
	return w
}

func (w *fileWatch) stop() { signal.Stop(w.hangups) }

// load stamps the configuration and its plans table, each just before it is read, so that no change falls between.
// A file that is refused keeps its stamp, so that mending it is noticed.
func (w *fileWatch) load() (*config.Ready, error) {
	w.loaded = map[string]stamp{w.path: stampOf(w.path)}
	settings, err := config.Load(w.path)
	if err != nil {
		return nil, err
	}
	w.loaded[settings.Plans] = stampOf(settings.Plans)
	return settings.Build()
}

// changed waits for two looks to agree, so that a file is not read while it is being written.
func (w *fileWatch) changed() bool {
	now := map[string]stamp{}
	for path := range w.loaded {
		now[path] = stampOf(path)
	}
	settled := maps.Equal(now, w.last)
	w.last = now
	return settled && !maps.Equal(now, w.loaded)
}
