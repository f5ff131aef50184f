package wire_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/wire"
)

func TestScatterEncoding(t *testing.T) {
	s := wire.NewScatter(0)
	for _, r := range [][2]int{{200 << 12, 1 << 12}, {201 << 12, 1 << 12}, {5, 0}, {0, 3 << 12}} {
		s.Add(r[0], r[1])
	}
	encoded := []byte{12, 2, 0xc8, 1, 2, 0, 3}
	require.Equal(t, encoded, s.Append(nil))
	parsed, err := wire.ParseScatter(encoded)
	require.NoError(t, err)
	assert.Equal(t, s, parsed)

	numbers := func(shift byte, values ...uint64) []byte {
		b := []byte{shift}
		for _, value := range values {
			b = binary.AppendUvarint(b, value)
		}
		return b
	}
	malformed := [][]byte{
		append(encoded, 0), numbers(0, 0), numbers(0, 1<<40, 1, 1), numbers(0, 1, 1, 0), numbers(64, 1, 0, 1), numbers(12, 1, 1<<52, 1),
		numbers(0, 1, 0, 1<<63), numbers(0, 2, 0, wire.MaxSize, 0, 1), numbers(0, append([]uint64{wire.MaxScattered + 1}, make([]uint64, 3*wire.MaxScattered)...)...),
	}
	for cut := range encoded {
		malformed = append(malformed, encoded[:cut])
	}
	for i, b := range malformed {
		_, err := wire.ParseScatter(b)
		assert.ErrorIs(t, err, errs.ErrInvalidArgument, "case %d", i)
	}
}
