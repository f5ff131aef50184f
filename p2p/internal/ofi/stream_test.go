//go:build cgo && ofi

package ofi

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// listening returns a connection that only receives, and so needs no library.
func listening(t *testing.T) *conn {
	c, err := (&endpoint{conns: map[uint64]*conn{}}).newConn(nil)
	require.NoError(t, err)
	return c
}

func encode(conn, lane, place, seen uint64, data []byte) (message []byte) {
	for _, word := range []uint64{conn, lane, place, seen} {
		message = le.AppendUint64(message, word)
	}
	return append(message, data...)
}

func TestALaneIsWholeInAnyOrderOfArrival(t *testing.T) {
	for seed := range byte(20) {
		source := rand.NewChaCha8([32]byte{seed})
		random, c := rand.New(source), listening(t)
		l := &c.lanes[transport.Express]
		for place := uint64(0); place < 5*l.size(); {
			sent := make([]byte, 1+random.IntN(len(l.ring)/4-1)) // too little to be worth a credit
			_, _ = source.Read(sent)
			var messages [][]byte
			for rest := sent; len(rest) > 0; {
				n := min(len(rest), 1+random.IntN(bufferSize))
				messages = append(messages, encode(c.id, transport.Express, place, 0, rest[:n]))
				rest, place = rest[n:], place+uint64(n)
			}
			got := make([]byte, len(sent))
			cut := random.IntN(len(got))
			vector := [][]byte{got[:cut], got[cut:]}
			for _, i := range random.Perm(len(messages)) {
				c.endpoint.arrive(messages[i])
				n, err := l.ReadSome(vector)
				require.NoError(t, err)
				vector = transport.Advance(vector, n)
			}
			require.Equal(t, sent, got)
			require.Empty(t, l.early)
			l.told.Store(place)
		}
	}
}

func TestAMessageOutsideTheWindowEndsItsConnection(t *testing.T) {
	size := ringSizes[transport.Express]
	for name, m := range map[string]struct{ lane, place, seen uint64 }{
		"no such lane":      {transport.Lanes, 2, 0},
		"already delivered": {transport.Express, 1, 0},
		"beyond the credit": {transport.Express, size - 1, 0},
		"around the end":    {transport.Express, math.MaxUint64, 0},
		"too much credit":   {transport.Express, 2, 1},
	} {
		c := listening(t)
		c.endpoint.arrive(encode(c.id, transport.Express, 0, 0, []byte("ok")))
		c.endpoint.arrive(encode(c.id+1, m.lane, m.place, m.seen, []byte("no")))
		c.endpoint.arrive(encode(c.id, m.lane, m.place, m.seen, nil)[:headerSize-1])
		require.NoError(t, c.failure(), "a message of an unknown connection, or a truncated one, is dropped")

		c.endpoint.arrive(encode(c.id, m.lane, m.place, m.seen, []byte("no")))
		got := make([]byte, 10)
		n, err := c.lanes[transport.Express].ReadSome([][]byte{got})
		require.NoError(t, err, name)
		assert.Equal(t, "ok", string(got[:n]), name)
		_, err = c.lanes[transport.Express].ReadSome([][]byte{got})
		assert.ErrorIs(t, err, errs.ErrInvalidArgument, name)
	}
}
