package rma

import (
	"context"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/p2p"
)

// The names of an engine's regions.
const (
	dataRegion   = "data"
	signalRegion = "signals"
)

const (
	signalSize = 8
	// cacheLinePair keeps two senders' signals apart: it is two cache lines, which CPUs fetch in pairs.
	cacheLinePair = 128
)

// network is what reaches the ranks outside the island. If there are none, mesh is nil.
type network struct {
	mesh     *peers.Mesh
	data     *p2p.Region    // nil if this rank's part is empty
	signals  *p2p.Region    // by sender and channel
	words    unsafe.Pointer // their memory, which outlasts the region
	contexts sync.Pool      // of *peerContext
	queues   queues
	// staged is set if the engine may copy through the GPU's driver, so that no stream may wait for a rank.
	staged bool
	// gated is set if streams wait for their tasks. Otherwise callers do, except for puts that fit staging.
	gated   bool
	staging *staging // may be nil
	// workers are the goroutines that send held signals and end queued copies.
	workers sync.WaitGroup
}

func (s *Segment) signalOffset(sender, channel int) int {
	return sender*sys.RoundUp(s.channels*signalSize, cacheLinePair) + channel*signalSize
}

// register gives the engine the data and the signals. Those are shareable, so that a
// sender on this machine raises them without a message.
func (s *setup) register(engine *p2p.Engine) (err error) {
	n := &s.network
	n.queues.words, err = streamq.NewWords(s.device, 2*maxQueues)
	if err != nil {
		return err
	}
	s.life.Defer(n.queues.close)
	cpu, err := device.Open(host.Name, 0, s.device.Options())
	if err != nil {
		return err
	}
	s.life.Defer(cpu.Close)
	words, err := cpu.Alloc(device.ShareableMemory, s.signalOffset(len(s.peers), 0)) // a new memfd is all zeros
	if err != nil {
		return err
	}
	s.life.Defer(words.Close)
	n.words = words.Span().UnsafePointer()
	n.signals, err = engine.Register(words.Span(), p2p.RegionOptions{Name: signalRegion, Access: p2p.ReadWrite})
	if err != nil || s.span.Len() == 0 {
		return err
	}
	n.data, err = engine.Register(s.span, p2p.RegionOptions{Name: dataRegion, Access: p2p.ReadWrite})
	return err
}

func (r *routedPeer) awaitSignal(ctx context.Context, channel int, value uint64) error {
	n, offset := &r.segment.network, r.segment.signalOffset(r.rank, channel)
	link, err := n.mesh.Peer(r.rank)
	if err == nil {
		peerCtx, reused := n.contexts.Get().(*peerContext)
		if !reused {
			peerCtx = new(peerContext)
		}
		*peerCtx = peerContext{ctx, r}
		err = link.WaitValue(peerCtx, n.signals, offset, value)
		*peerCtx = peerContext{}
		n.contexts.Put(peerCtx)
	}
	// A rank's signals have landed before it leaves, so there is one more look.
	if err != nil && wait.Reached((*atomic.Uint64)(unsafe.Add(n.words, offset)).Load(), value) {
		wait.Synchronize()
		return nil
	}
	return err
}

// peerContext ends a wait for a rank that has left, which the engine cannot tell if that has
// only drained, or has never connected. It serves waits that poll Err, and unlike a
// derived context costs no allocation.
type peerContext struct {
	context.Context //nolint:containedctx // it is one
	peer            *routedPeer
}

func (w *peerContext) Err() error {
	if w.peer.segment.board.HasServed(w.peer.rank) {
		return errLeft
	}
	return w.Context.Err()
}
