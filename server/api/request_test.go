package api

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
)

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"topic":"sku.42","version":7,"value":3999,"payload":[{}],"labels":{"a":"b"}} `))
	f.Fuzz(func(t *testing.T, body []byte) {
		err := decode(body, &dispatch.Publication{})
		if err == nil {
			require.True(t, json.Valid(body))
			return
		}
		var refusal *Error
		require.ErrorAs(t, err, &refusal)
		require.Equal(t, http.StatusBadRequest, refusal.Status)
		require.Less(t, len(refusal.Message), 500)
	})
}
