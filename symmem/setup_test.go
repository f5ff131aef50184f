package symmem_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/symmem"
)

// requireWorking writes through every address that the memories have, and reads it back on the owner.
func (w *world) requireWorking() {
	t := w.t
	testutil.All(t, w.size, func(rank int) (err error) {
		m, dev := w.memories[rank], w.devices[rank]
		assert.Equal(t, w.memories[0].MulticastSupported(), m.MulticastSupported())
		want := make([]byte, w.size)
		for peer := range w.size {
			err = errors.Join(err, dev.Fill(m.Peer(peer).Slice(rank, 1), byte(10*peer+rank)))
			want[peer] = byte(10*rank + peer)
		}
		if m.MulticastSupported().Supported {
			err = errors.Join(err, dev.Copy(m.Multicast().Slice(w.size+rank, 1), device.SpanOf([]byte{byte(100 + rank)})))
			for peer := range w.size {
				want = append(want, byte(100+peer))
			}
		}
		err = errors.Join(err, m.Barrier(t.Context(), nil))
		assert.Equal(t, want, testutil.Read(t, dev, m.Local().Slice(0, len(want))))
		assert.Equal(t, want, testutil.Read(t, dev, m.Flat().Slice(rank*m.Stride(), len(want))))
		return err
	})
}

func TestAlloc(t *testing.T) {
	for _, size := range []int{1, 2, 5} {
		w := newWorld(t, size)
		m := w.alloc(100)[0]
		w.requireWorking()
		assert.Equal(t, size > 1, m.MulticastSupported().Supported)
		assert.Equal(t, 100, m.Peer(size-1).Len())
		require.ErrorIs(t, m.Peer(size).Err(), errs.ErrInvalidArgument)
		require.NoError(t, m.Close())
		require.ErrorIs(t, m.Peer(0).Err(), errs.ErrClosed)
		require.ErrorIs(t, m.Barrier(t.Context(), nil), errs.ErrClosed)
	}
}

func (w *world) buffers(sizes ...int) (buffers []*device.Buffer) {
	for rank, dev := range w.devices {
		buffers = append(buffers, testutil.Made(dev.Alloc(device.ShareableMemory, sizes[rank%len(sizes)]))(w.t))
	}
	return buffers
}

func (w *world) tryMap(options symmem.Options, span func(rank int) device.Span) []error {
	return w.setUp(func(rank int) (*symmem.Memory, error) {
		return symmem.Register(w.t.Context(), w.groups[rank], w.devices[rank], span(rank), options)
	})
}

func TestMapKeepsTheOffsetAndOutlivesTheBuffer(t *testing.T) {
	w := newWorld(t, 3)
	buffers := w.buffers(1 << 16)
	require.NoError(t, errors.Join(w.tryMap(symmem.Options{}, func(rank int) device.Span { return buffers[rank].Span().Slice(5003, 64) })...))
	w.requireWorking()
	assert.Equal(t, []byte{0, 20, 21}, testutil.Read(t, w.devices[2], buffers[2].Span().Slice(5002, 3)))
	require.NoError(t, buffers[2].Close())
	w.requireWorking()
}

func TestRanksThatDifferAreNamed(t *testing.T) {
	w := newWorld(t, 3)
	same, uneven := w.buffers(1<<16), w.buffers(1<<16, 1<<17)
	plain := testutil.Made(w.devices[2].Alloc(device.DeviceMemory, 8))(t)
	for want, span := range map[string]func(rank int) device.Span{
		"size: 8 bytes on ranks 0 and 1; 16 bytes on rank 2": func(r int) device.Span { return same[r].Span().Slice(0, 8+r/2*8) },
		"offset 0 of 65536 on ranks 0 and 1; offset 8 of 65536 on rank 2": func(r int) device.Span {
			return same[r].Span().Slice(r/2*8, 8)
		},
		"offset 0 of 131072 on rank 1": func(r int) device.Span { return uneven[r].Span().Slice(0, 8) },
		"rank 2: SymPhysAlloc on host: the span is device memory": func(r int) device.Span {
			return []*device.Buffer{same[0], same[1], plain}[r].Span().Slice(0, 8)
		},
	} {
		assert.Contains(t, testutil.SameError(t, w.tryMap(symmem.Options{}, span), errs.ErrInvalidArgument), want)
	}
	results := w.setUp(func(rank int) (*symmem.Memory, error) {
		return symmem.Alloc(t.Context(), w.groups[rank], w.devices[rank], 8, symmem.Options{Channels: 1 + rank/2})
	})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), "differ in options")
	results = w.setUp(func(rank int) (*symmem.Memory, error) {
		return symmem.Alloc(t.Context(), w.groups[rank], []*device.Device{w.devices[0], nil, w.devices[2]}[rank], 8, symmem.Options{})
	})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), "rank 1: the device is nil")
	testutil.SameError(t, w.tryAlloc(8, symmem.Options{Channels: -1}), errs.ErrInvalidArgument)
}

func TestMulticastFallsBackOnAllRanksWithAReason(t *testing.T) {
	w := newWorld(t, 3)
	w.drivers[2].Off = []device.Capability{device.CapMulticast}
	w.devices[2] = testutil.Open(t, w.drivers[2], 2)
	size := w.devices[0].Granularity()
	m := w.alloc(size)[0]
	w.requireWorking()
	assert.Equal(t, "rank 2 has none: turned off for a test", m.MulticastSupported().Reason)
	require.ErrorIs(t, m.Multicast().Err(), errs.ErrNotSupported)
	assert.Contains(t, testutil.SameError(t, w.tryAlloc(size, symmem.Options{Multicast: symmem.MulticastRequired}), errs.ErrNotSupported), "rank 2 has none")

	w.drivers[2].Off = nil
	w.devices[2] = testutil.Open(t, w.drivers[2], 0)
	assert.Equal(t, "ranks 0 and 2 share a device", w.alloc(size)[1].MulticastSupported().Reason)
}

func TestCancellingDuringAnyCallGivesOneResult(t *testing.T) {
	w := newWorld(t, 2)
	w.drivers[1].Inject(nil)
	w.alloc(8)
	before := w.drivers[1].Live()
	for at := range w.drivers[1].Calls() {
		ctx, cancel := context.WithCancel(t.Context())
		w.drivers[1].Inject(func(index int, _ string) error {
			if index == at {
				cancel()
			}
			return nil
		})
		results := w.setUp(func(rank int) (*symmem.Memory, error) {
			return symmem.Alloc([]context.Context{t.Context(), ctx}[rank], w.groups[rank], w.devices[rank], 8, symmem.Options{})
		})
		assert.Contains(t, testutil.SameError(t, results, errs.ErrAborted), "rank 1: gave up")
		cancel()
		// A bind that was given up is undone only when the driver returns.
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, before, w.drivers[1].Live()) }, time.Minute, time.Millisecond)
	}
}

func TestAThousandCyclesLeaveNothing(t *testing.T) {
	testutil.Long(t)
	w := newWorld(t, 3)
	cycle := func(count int) {
		testutil.All(t, w.size, func(rank int) error {
			for range count {
				m, err := symmem.Alloc(t.Context(), w.groups[rank], w.devices[rank], 4096, symmem.Options{Multicast: symmem.MulticastRequired})
				if err != nil {
					return err
				}
				if err := errors.Join(m.Barrier(t.Context(), nil), m.Close()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	before := testutil.Held(t)
	cycle(10)
	reservations := func() int { return strings.Count(testutil.Mappings(t), " ---p ") }
	reserved := reservations()
	cycle(1000)
	testutil.RequireHeld(t, before)
	assert.Less(t, reservations(), reserved+50, "each new thread's stack may add one")
	for _, backend := range w.drivers {
		assert.Equal(t, map[string]int{"device": 1}, backend.Live())
	}
}
