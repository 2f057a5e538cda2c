package wire_test

import (
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ratewatch/ratewatch/filter/internal/wire"
)

func metadata(t testing.TB) []byte {
	var m core.Metadata
	require.NoError(t, protojson.Unmarshal([]byte(`{"filter_metadata": {
		"envoy.filters.http.lua": {"payload": {"unverified": "x"}},
		"envoy.filters.http.jwt_authn": {
			"b": {"sub": "second", "only": "here"},
			"a": {"sub": "alpha", "n": 1234567890123, "huge": 1e19, "org": {"id": "acme"}, "https://a.example/t": "url", "list": ["x"]}
		}}}`), &m))
	encoded, err := proto.Marshal(&m)
	require.NoError(t, err)
	return encoded
}

func TestClaims(t *testing.T) {
	for name, want := range map[string]string{
		"sub": "alpha", "only": "here", "n": "1234567890123", "org.id": "acme", "https://a.example/t": "url",
		"huge": "", "org": "", "list": "", "sub.x": "", "unverified": "",
	} {
		require.Equal(t, want, string((&wire.Metadata{Encoded: string(metadata(t))}).AppendClaim(nil, name)), name)
	}
}

// FuzzFields holds the hand-made short cut to what protowire says of any bytes.
func FuzzFields(f *testing.F) {
	f.Add(metadata(f))
	f.Add([]byte("\x08\x01\x88\x02\x06\x11abcdefgh\x80\x00\x00"))
	f.Fuzz(func(t *testing.T, message []byte) {
		(&wire.Metadata{Encoded: string(message)}).AppendClaim(nil, "org.id")
		fields, broken := wire.Of(string(message)), false
		for rest := message; len(rest) > 0; {
			number, kind, size := protowire.ConsumeField(rest)
			if broken = size < 0; broken {
				break
			}
			_, _, tagSize := protowire.ConsumeTag(rest)
			value := rest[tagSize:size]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if rest = rest[size:]; number < 64 {
				require.True(t, fields.Next(^wire.Set(0), ^wire.Set(0)))
				require.Equal(t, number, fields.Number)
				require.Equal(t, string(value), fields.Text())
			}
		}
		require.False(t, fields.Next(^wire.Set(0), ^wire.Set(0)))
		require.Equal(t, broken, fields.Broken())
	})
}
