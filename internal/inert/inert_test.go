package inert_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/internal/inert"
)

func TestLine(t *testing.T) {
	require.Equal(t, "a  b c [2J d e f\ufffd", inert.Line("a\r\nb\tc\x1b[2J\u009bd\u202ee\u2028f\x9b"))
	const name = "Café\u00a0Ltd 👨\u200d🔬"
	require.Equal(t, name, inert.Line(name))
}
