package dispatch

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// Were the encoder's spelling to change, a producer's retry across an upgrade would be refused as other content.
func TestTheStoredHashOfAPublicationKeepsItsInput(t *testing.T) {
	publication := Publication{
		Topic: "sku.42", Value: "3999.50", Summary: "<é>\u2028\b", Labels: map[string]string{"shop": "a&b"},
		Payload: json.RawMessage(`{"z": 1.0, "a": [1E5, "\/"]}`),
	}
	const input = `[3999.5,{"a":[1E5,"/"],"z":1.0},"<é>\u2028\b",{"shop":"a&b","topic":"sku.42"}]`
	hash, err := publication.hash()
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(input))), hash)
}
