package rma

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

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
