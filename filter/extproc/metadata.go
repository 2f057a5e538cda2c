package extproc

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// metadataKey is the context key under which gRPC keeps a stream's metadata. Its own accessors copy the map,
// or search all of it for each absent name, so the key is learnt once by watching one of them ask for it.
var metadataKey = func() any {
	var watcher keyWatcher
	metadata.FromIncomingContext(&watcher)
	return watcher.key
}()

type keyWatcher struct {
	context.Context // never set: only Value is called
	key             any
}

func (w *keyWatcher) Value(key any) any {
	w.key = key
	return nil
}

// streamMetadata is what Envoy's configuration put on a stream, which a client cannot forge. It is read only.
type streamMetadata metadata.MD

func metadataOf(ctx context.Context) streamMetadata {
	found, _ := ctx.Value(metadataKey).(metadata.MD)
	return streamMetadata(found)
}

func (m streamMetadata) get(name string) string {
	if values := m[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}
