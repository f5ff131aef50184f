package host

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicehost "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m, nil) }

func TestEachRouteTakesItsRoundsAndOnlyTheStagedOneCopies(t *testing.T) {
	const size = 4 * stageSize
	groups, dev := testkit.Groups(t, 2), testkit.Open(t, devicehost.Driver(), 0)
	testkit.All(t, 2, func(rank int) error {
		c := testkit.Made(Driver().NewComm(t.Context(), driver.Config{Group: groups[rank], Device: dev}))(t).(*comm)
		window := testkit.Made(c.MemAlloc(size))(t).Span()
		testkit.Made(c.WindowRegister(t.Context(), window, driver.WindowOptions{}))(t)
		slice := device.SpanOf(make([]byte, size))
		for _, route := range []struct {
			span   device.Span
			rounds uint64
			stages bool
		}{
			{window.Slice(0, 8), 1, false}, {slice.Slice(0, 4096), 1, false},
			{window.Slice(64, 4096), 2, false}, {window, 2, false},
			{slice, 1 + size/stageSize + 1, true},
		} {
			before := c.round
			assert.NoError(t, dev.Fill(route.span, 1))
			call := driver.Call{Kind: driver.AllReduce, Type: driver.Uint8, Count: route.span.Len(), Send: route.span, Recv: route.span}
			assert.NoError(t, c.Run(t.Context(), []driver.Call{call}, nil))
			assert.Equal(t, route.rounds, c.round-before)
			assert.Equal(t, route.stages, c.next().stage != [stageSize]byte{} || c.posted(rank).stage != [stageSize]byte{})
		}
		return nil
	})
}

func TestTheLayoutIsBoundedAndAligned(t *testing.T) {
	require.EqualValues(t, cacheLine/2, unsafe.Offsetof(slot{}.attached), "half of the flag's line carries data")
	require.Zero(t, unsafe.Offsetof(slot{}.stage)%apart)
	require.Zero(t, unsafe.Sizeof(area{})%apart)
	require.LessOrEqual(t, int(unsafe.Sizeof(parts{})), stageSize)
	for ranks := 1; ranks <= maxRanks; ranks++ {
		l := newLayout(ranks)
		require.Less(t, l.size(), 4<<20)
		require.Positive(t, l.piece)
		require.Zero(t, l.ringSize/4%envelopeSize)
	}
}
