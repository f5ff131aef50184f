package p2p_test

import (
	"cmp"
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// raise writes the pieces, and then adds 1 to the first word behind the key.
func raise(ctx context.Context, to *p2p.Peer, signal p2p.Key, pieces ...p2p.Piece) error {
	transfer, err := to.Prepare(p2p.Write, pieces)
	if err != nil {
		return err
	}
	return cmp.Or(transfer.Post(p2p.PostOptions{Signal: p2p.Signal{Key: signal, Add: 1}}), transfer.Wait(ctx))
}

func TestASignalWakesASleepingWaiter(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		ctx, initiator := testContext(t), r.to.add(r.from)
		data := whole(r.from.zeros(kib), r.to.zeros(kib).Key())
		for _, sort := range []memory{goSlice, shareable} {
			signal := r.to.register(sort.allocator(t)(8), p2p.ReadWrite)
			for i, pieces := range [][]p2p.Piece{{data}, nil} {
				testutil.Wakes(t,
					func() error { return initiator.WaitValue(ctx, signal, 0, uint64(i+1)) },
					func() error { return raise(ctx, r.peer, signal.Key(), pieces...) })
			}
		}
	})
}

func TestASignalWakesAWaiterInAnotherProcess(t *testing.T) {
	each(t, []setup{sockets, rings, mapped, attached}, func(t *testing.T, s setup) {
		here, w := withInitiator(t, s, 8)
		ctx, signal := testContext(t), here.zeros(8)
		testutil.Wakes(t,
			func() error { return w.peer.WaitValue(ctx, signal, 0, 1) },
			func() error { w.tell("signal", signal.Key()); return nil })
		require.Equal(t, "<nil>", w.answer())
	})
}

// The stream knows of no engine, and begins to sleep before the connection exists.
func TestASignalWakesAHostStream(t *testing.T) {
	each(t, []setup{sockets, rings, mapped, sameProcess}, func(t *testing.T, s setup) {
		dev := testutil.Open(t, host.Driver(), 0)
		word := testutil.Made(dev.Alloc(device.ShareableMemory, 8))(t).Span()
		r, ctx, stream := newRig(t, s), testContext(t), testutil.Made(dev.NewStream())(t)
		signal, passed := r.to.register(word, p2p.ReadWrite), make(chan error, 1)
		testutil.Wakes(t, func() error {
			if err := cmp.Or(stream.WaitValue(word, 1), stream.HostFunc(func(context.Context) error { close(passed); return nil })); err != nil {
				return err
			}
			return <-passed
		}, func() error { return raise(ctx, r.peer, signal.Key()) })
	})
}
