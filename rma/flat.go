package rma

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/symmem"
)

// island is the ranks that share a flat map with this one. Without one, Memory is nil.
type island struct {
	*symmem.Memory
	islandRanks []int // the segment's ranks, by island rank
	access      access
}

// flatPeer is a rank of this rank's island. The host's copies are complete when they return.
type flatPeer struct {
	memory           *symmem.Memory
	rank, islandRank int
	local, remote    device.Span
	// These are the same memory, if the CPU can reach it.
	localBytes, remoteBytes []byte
	// These are in the island's access memory.
	closed  *atomic.Bool
	copying *atomic.Int32
	queued  queuedCopies
	signals symmem.DirectSignals // to signal or watch, hold the segment

	mu     sync.Mutex
	batch  device.Batch
	copies []device.Piece
}

func (i *island) newFlatPeer(rank, islandRank int) *flatPeer {
	f := &flatPeer{
		memory: i.Memory, rank: rank, islandRank: islandRank, local: i.Local(), remote: i.Peer(islandRank),
		signals: i.UnsafeSignals(islandRank), closed: i.access.closed(islandRank), copying: i.access.copies(i.Rank(), islandRank),
	}
	if f.local.UnsafePointer() != nil && f.remote.UnsafePointer() != nil {
		f.localBytes = unsafe.Slice((*byte)(f.local.UnsafePointer()), f.local.Len())
		f.remoteBytes = unsafe.Slice((*byte)(f.remote.UnsafePointer()), f.remote.Len())
	}
	return f
}

func (f *flatPeer) transfer(op p2p.Op, pieces []Piece, signal Signal, stream *device.Stream) (err error) {
	if slices.ContainsFunc(pieces, func(p Piece) bool { return p.Len > 0 }) {
		err = f.copy(op, pieces, stream)
	}
	if err != nil || signal.Add == 0 {
		return err
	}
	err = f.memory.Signal(f.islandRank, signal.Channel, signal.Add, stream)
	if err != nil && isRefusal(err) {
		return errSignalPending(f.rank) // the island would name it by its island rank
	}
	return err
}

func (f *flatPeer) copy(op p2p.Op, pieces []Piece, stream *device.Stream) error {
	f.copying.Add(1)
	defer f.copying.Add(-1)
	switch {
	case f.closed.Load():
		return errLeft
	case stream != nil:
		err := f.queue(op, pieces, stream)
		if errors.Is(err, errs.ErrClosed) && f.closed.Load() { // just now, and the view with it
			return errLeft
		}
		return err
	case f.localBytes != nil:
		f.copyHere(op, pieces)
		return nil
	default:
		return f.copyByDevice(op, pieces)
	}
}

// isRefusal tells symmem's own "busy" from a driver's, which names the device's call that failed.
func isRefusal(err error) bool {
	cause, ok := errors.AsType[*errs.Error](errors.Unwrap(err))
	return ok && cause.Op == "" && errors.Is(cause.Class, errs.ErrBusy)
}

func (f *flatPeer) copyHere(op p2p.Op, pieces []Piece) {
	for _, p := range pieces {
		local, remote := f.localBytes[p.LocalOffset:][:p.Len], f.remoteBytes[p.RemoteOffset:][:p.Len]
		if op == p2p.Write {
			copy(remote, local)
		} else {
			copy(local, remote)
		}
	}
}

func (f *flatPeer) ends(op p2p.Op, p Piece, theirs device.Span) (dst, src device.Span) {
	local, remote := f.local.Slice(p.LocalOffset, p.Len), theirs.Slice(p.RemoteOffset, p.Len)
	if op == p2p.Write {
		return remote, local
	}
	return local, remote
}

func (f *flatPeer) copyByDevice(op p2p.Op, pieces []Piece) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range pieces {
		dst, src := f.ends(op, p, f.remote)
		f.batch.Add(f.local.Device(), dst, src)
	}
	return f.batch.Run()
}

// queue holds no lock over the driver's call, which blocks if the stream's queue is full.
func (f *flatPeer) queue(op p2p.Op, pieces []Piece, stream *device.Stream) error {
	theirs, err := f.remoteForStreams()
	if err != nil {
		return err
	}
	if len(pieces) == 1 {
		return stream.Copy(f.ends(op, pieces[0], theirs))
	}
	f.mu.Lock()
	copies := slices.Grow(f.copies[:0], len(pieces))
	f.copies = nil
	f.mu.Unlock()
	for _, p := range pieces {
		dst, src := f.ends(op, p, theirs)
		copies = append(copies, device.Piece{Dst: dst, Src: src})
	}
	err = stream.CopyBatch(copies)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.copies = copies
	return err
}

// queuedCopies holds up a peer's Close for the copies that streams have queued with it.
// They go through a view of its memory, which counts as one copy from its first use until
// it is closed. A view closes only once the streams have passed its work, so a put costs
// the stream nothing more.
type queuedCopies struct {
	view atomic.Pointer[device.Buffer]

	mu      sync.Mutex
	counted bool // the view is among the peer's copies
	ending  bool // a goroutine is closing it
}

// remoteForStreams returns the peer's memory, through the view.
func (f *flatPeer) remoteForStreams() (device.Span, error) {
	q := &f.queued
	if view := q.view.Load(); view != nil {
		return view.Span(), nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.view.Load() == nil {
		view, err := f.local.Device().Borrow(f.remote)
		if err != nil {
			return device.Span{}, err
		}
		f.copying.Add(1)
		q.counted = true
		q.view.Store(view)
	}
	return q.view.Load().Span(), nil
}

// endQueued waits for the queued copies, for at most the device's CloseTimeout.
func (f *flatPeer) endQueued() error {
	q := &f.queued
	view := q.view.Load()
	if view == nil {
		return nil
	}
	if err := view.Close(); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.counted {
		q.counted = false
		f.copying.Add(-1)
	}
	return nil
}

// endQueuedCopies starts endQueued for each peer that has closed or, if all is set, for every one.
func (s *Segment) endQueuedCopies(all bool) {
	for _, rank := range s.island.islandRanks {
		f := s.peers[rank].flat
		f.queued.mu.Lock()
		due := f.queued.counted && !f.queued.ending && (all || f.closed.Load())
		f.queued.ending = f.queued.ending || due
		f.queued.mu.Unlock()
		if !due {
			continue
		}
		s.network.workers.Go(func() {
			for errors.Is(f.endQueued(), errs.ErrBusy) { // any other failure is for Close to retry and report
				continue
			}
		})
	}
}
