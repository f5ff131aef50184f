package shm

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
)

func newSlotRings() (writer, reader *slotRing) {
	sides := new([2]side)
	end := func(ours, theirs *side) *slotRing {
		c := &conn{ours: ours, theirs: theirs}
		c.startLanes()
		ours.awakeFlag().Withdraw()
		return &slotRing{byteRing: &c.lanes[0]}
	}
	return end(&sides[0], &sides[1]), end(&sides[1], &sides[0])
}

// Each line of the data begins with what its stamp would be one lap later.
func TestASlotRingTakesNoDataForAStamp(t *testing.T) {
	writer, reader := newSlotRings()
	random, room := rand.New(rand.NewPCG(1, 2)), make([]byte, 80<<10)
	var unread []byte
	for range 6000 {
		data := make([]byte, 1+random.IntN([]int{56, 56, 300, 70 << 10}[random.IntN(4)]))
		for at := cacheLine - stampSize; at+stampSize <= len(data); at += cacheLine {
			binary.LittleEndian.PutUint64(data[at:], stampOf(writer.out.at.Load()+writer.out.lead+uint64(at+stampSize), 1))
		}
		n, err := writer.WriteSome([][]byte{data[:1], data[1:]})
		require.NoError(t, err)
		require.True(t, n > 0 || len(unread) > 0, "an empty ring has room")
		unread = append(unread, data[:n]...)
		for random.IntN(3) > 0 {
			n, err := reader.ReadSome([][]byte{room[:1+random.IntN(len(room))]})
			require.NoError(t, err)
			require.True(t, n <= len(unread) && string(room[:n]) == string(unread[:n]) && (n > 0 || len(unread) == 0))
			unread = unread[n:]
			require.Equal(t, len(unread) > 0, reader.HasData())
		}
	}
}

func TestADamagedSlotRingIsAnError(t *testing.T) {
	for _, length := range []int{0, 1<<lengthBits - 1} {
		writer, reader := newSlotRings()
		writer.out.stamp(0).Store(stampOf(0, length))
		_, err := reader.ReadSome([][]byte{make([]byte, 1)})
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
	}
	for _, cursor := range []uint64{3, 1 << 40} {
		writer, reader := newSlotRings()
		reader.in.own.bytes.Store(cursor)
		_, err := writer.WriteSome([][]byte{{1}})
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
	}
}
