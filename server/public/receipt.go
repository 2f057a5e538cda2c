package public

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/ratewatch/ratewatch/dispatch"
)

const maxReceipt = 16 << 10 // bytes

type receipt struct {
	ID     string         `json:"id"`
	State  dispatch.State `json:"state"`
	Detail string         `json:"detail"`
}

// receipt lets a channel's secret speak for that channel's deliveries alone.
func (s server) receipt(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxReceipt))
	if err != nil {
		http.Error(w, "a receipt must arrive whole, and have at most 16 KiB", http.StatusRequestEntityTooLarge)
		return
	}
	channel := s.Channel(r.PathValue("channel"))
	if channel == nil || !channel.SignedReceipt(body, r.Header) {
		http.Error(w, "the signature is missing, wrong or more than five minutes old, or the channel has no receipt_secret", http.StatusUnauthorized)
		return
	}
	var said receipt
	if err := json.Unmarshal(body, &said); err != nil {
		http.Error(w, `want {"id": "msg_...", "state": "delivered" or "failed"}`, http.StatusBadRequest)
		return
	}
	id, _, _ := strings.Cut(strings.TrimPrefix(said.ID, "<"), "@") // a mail's Message-ID will do
	delivery, err := s.Dispatcher.Delivery(r.Context(), id)
	if err == nil && delivery.Channel != channel.Name {
		err = dispatch.ErrNotFound
	}
	if err == nil {
		_, err = s.Dispatcher.Receipt(r.Context(), id, said.State, said.Detail)
	}
	if err != nil {
		s.fail(w, r, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
