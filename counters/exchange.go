package counters

import "context"

// Exchange is one subject's trip to the fleet's store.
type Exchange struct {
	Table   uint8
	ID      ID
	Share   Share   // this node's
	Expires int64   // when its counts will all have left their windows
	Write   bool    // whether Share replaces this node's share there
	Others  []Share // filled with the other nodes' shares, perhaps in pieces
}

// Fleet is where nodes leave their own counts for each other.
type Fleet interface {
	// Exchange writes and then reads each subject. Repeating it is harmless.
	Exchange(ctx context.Context, subjects []Exchange) error
}
