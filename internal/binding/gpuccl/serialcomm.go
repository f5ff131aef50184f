//go:build cgo

package gpuccl

import (
	"context"
	"errors"
	"runtime"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// serialComm is the part of a communicator that calls a [Serial] library. A worker makes the calls, so that
// a caller can leave one that blocks.
//
// Lock order: the communicator's turn, deviceTurn, then callMu, which guards the worker.
type serialComm struct {
	*comm
	vendor     *SerialVendor
	loaded     Serial
	handle     SerialComm
	index      int
	model      string
	deviceTurn chan struct{}
	worker     *worker
	// These are bound once, so that calls allocate nothing.
	issueNext, readErr func() error

	// The turn guards the rest.
	onStream     devicedriver.Stream
	steps        []Step // what issueNext issues
	later        []Step
	busy         map[lane]bool
	staged       []driver.Call
	scratchTaken int
}

// worker is a thread that is bound to a device. It takes one caller at a time.
type worker struct {
	requests chan func() error
	results  chan error
	// isLeft says that the latest caller did not wait for its result.
	isLeft bool
}

func startWorker(library Serial, index int) (*worker, error) {
	w := &worker{requests: make(chan func() error, 1), results: make(chan error, 1)}
	go func() {
		runtime.LockOSThread() // never unlocked, so that the binding ends with the thread
		err := library.Bind(index)
		w.results <- err
		if err != nil {
			return
		}
		for call := range w.requests {
			w.results <- call()
		}
	}()
	return w, <-w.results
}

func (w *worker) do(call func() error) error {
	w.requests <- call
	return <-w.results
}

func (w *worker) isIdle() bool {
	if w.isLeft && len(w.results) > 0 {
		<-w.results // its caller has failed already
		w.isLeft = false
	}
	return !w.isLeft
}

func (w *worker) stop() error {
	close(w.requests)
	return nil
}

// inDeviceTurn has the worker make a call that may wait for other ranks. The call must end deviceTurn.
func (s *serialComm) inDeviceTurn(ctx context.Context, call func() error) error {
	select {
	case s.deviceTurn <- struct{}{}:
	case <-s.failed:
		return s.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.callMu.Lock()
	defer s.callMu.Unlock()
	if err := s.Err(); err != nil {
		s.endDeviceTurn()
		return err
	}
	s.worker.requests <- call
	select {
	case err := <-s.worker.results:
		return err
	case <-s.failed:
		s.worker.isLeft = true
		return s.Err()
	case <-ctx.Done():
		s.worker.isLeft = true
		return ctx.Err()
	}
}

func (s *serialComm) endDeviceTurn() { <-s.deviceTurn }

func (s *serialComm) issueOnThread() error {
	defer s.endDeviceTurn()
	if isMessage(s.steps[0].Kind) {
		return s.handle.Exchange(s.steps, s.onStream)
	}
	return s.handle.Collective(s.steps[0], s.onStream)
}

func (s *serialComm) newID() (id []byte, err error) {
	err = s.worker.do(func() (err error) { id, err = s.loaded.NewID(); return err })
	return id, err
}

// join hands the call context to a goroutine that cleans up, if it has to leave the call.
func (s *serialComm) join(ctx context.Context, id []byte) error {
	watched, stop := wait.Watch(ctx, s.board.Check)
	defer stop()
	err := s.inDeviceTurn(watched, func() (err error) {
		defer s.endDeviceTurn()
		s.handle, err = s.loaded.Join(id, s.planner.ranks, s.planner.rank)
		return err
	})
	if err != nil && errors.Is(err, watched.Err()) {
		err = context.Cause(watched)
	}
	if cc := s.cc; s.worker.isLeft {
		s.cc = nil
		go func() {
			<-s.worker.results
			s.config.Logger.Debug("an abandoned set-up has ended", "error", errors.Join(s.destroy(), cc.life.Close()))
		}()
	}
	return err
}

// poll is called under callMu.
func (s *serialComm) poll() error {
	if s.worker.isLeft || s.handle == nil {
		return nil
	}
	return s.worker.do(s.readErr)
}

func (s *serialComm) destroy() error {
	if s.handle == nil {
		return nil // its set-up failed
	}
	return s.worker.do(s.handle.Destroy)
}

// outlast ends a communicator that has failed. Its kernels cannot be stopped, so it waits for them
// before it frees the library's memory or releases the caller's.
func (s *serialComm) outlast() error {
	s.turn <- struct{}{}
	defer s.endTurn()
	defer s.held.release()
	for {
		hasReturned := wait.AtMost(settleTimeout, s.worker.isIdle)
		s.awaitQueued()
		if hasReturned {
			return s.destroy()
		}
		if s.worker.isIdle() {
			continue // it may have queued more
		}
		apart, err := startWorker(s.loaded, s.index)
		if err != nil {
			continue // the call ends by the library's timeout then
		}
		err = errors.Join(apart.do(s.handle.Destroy), apart.stop())
		if !errors.Is(err, errs.ErrBusy) {
			wait.Forever(s.worker.isIdle)
			s.awaitQueued()
			return err
		}
	}
}

// errHeld is for a Close that has waited for outlast in vain.
func (s *serialComm) errHeld(failure error) error {
	return errs.New(errs.ErrBusy, "%s cannot end its kernels, so the communicator, the streams of its unfinished calls and all memory "+
		"that those use stay held until %s, and Close may then be tried again; it has failed: %w", s.library.title(), s.vendor.HeldUntil, failure)
}

func addressOf(span device.Span) devicedriver.Address {
	return devicedriver.Address(span.UnsafeAddress())
}
