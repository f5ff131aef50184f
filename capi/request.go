package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

var (
	errInterrupted = errors.New("the connection broke, but the peer is still there")
	errInFlight    = errs.New(errs.ErrBusy, "the request is still in flight")
	errReleased    = fmt.Errorf("the request was released meanwhile: %w", errStaleHandle)
)

// request is a transfer that follows its peer from one connection to the next.
type request struct {
	peer   *peer
	op     p2p.Op
	pieces []p2p.Piece
	// held ends with the release, and so do the waits of other threads.
	held context.Context
	drop context.CancelFunc

	mu       sync.Mutex
	over     *connection
	transfer *p2p.Transfer
	verdict  error // the latest post's, if that has failed
	// After a post has lost its connection, probe is the next one, which shows whether the peer is gone.
	investigating bool
	probe         *connection
}

func (*request) noun() string     { return "request" }
func (r *request) owner() *engine { return r.peer.engine }

// prepare keeps the pieces. It works for a lost peer too, which is for the post to report.
func (p *peer) prepare(op p2p.Op, pieces []p2p.Piece) (uint64, error) {
	return p.engine.create(func() (object, error) {
		r := &request{peer: p, op: op, pieces: pieces}
		r.held, r.drop = context.WithCancel(context.Background())
		return r, r.bind(p.latest.Load())
	})
}

func (r *request) bind(c *connection) error {
	transfer, err := c.Prepare(r.op, r.pieces)
	if err == nil {
		r.over, r.transfer = c, transfer
	}
	return err
}

func (r *request) post(notification []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.held.Err() != nil:
		return errReleased
	case errors.Is(r.outcome(), errPending):
		return errInFlight
	}
	c, err := r.peer.use()
	if err == nil && c != r.over {
		err = r.bind(c)
	}
	if err == nil {
		err = r.transfer.Post(p2p.PostOptions{Notification: notification})
	}
	r.verdict = err
	r.investigating, r.probe = c != nil && errors.Is(err, errs.ErrPeerLost), nil
	return r.outcome()
}

func (r *request) poll() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.outcome()
}

// outcome stays pending after a broken connection until it is known whether the peer is gone.
func (r *request) outcome() error {
	if r.verdict == nil {
		done, err := r.transfer.Done()
		if !done {
			return errPending
		}
		r.verdict, r.investigating = err, errors.Is(err, errs.ErrPeerLost)
	}
	if r.investigating {
		if r.investigating = !r.investigate(); r.investigating {
			return errPending
		}
	}
	return r.verdict
}

// investigate dials again, unless dialling is what failed. It reports whether the verdict is final.
func (r *request) investigate() bool {
	switch {
	case !r.over.wasMade():
		return true
	case r.over.Err() == nil: // a direct copy sees the break before the connection does
		return false
	case r.probe == nil:
		if r.probe, _ = r.peer.use(); r.probe == nil {
			return true
		}
		_ = within(r.held, 0, r.probe.connect) // only starts to dial
	}
	switch failure := r.probe.Err(); {
	case r.probe.wasMade():
		r.verdict = fmt.Errorf("%w: %s", errInterrupted, r.verdict.Error())
	case failure != nil:
		r.verdict = fmt.Errorf("%s; on dialling again: %w", r.verdict.Error(), failure)
	default:
		return false
	}
	return true
}

func (r *request) wait(limit time.Duration) error {
	if err := r.poll(); limit == 0 || !errors.Is(err, errPending) {
		return err
	}
	_ = within(r.held, limit, func(ctx context.Context) error { // the poll below tells
		for ctx.Err() == nil && errors.Is(r.poll(), errPending) {
			_ = r.awaited()(ctx)
		}
		return nil
	})
	if r.held.Err() != nil {
		return errReleased
	}
	return r.poll()
}

// awaited returns the wait for what keeps the request pending.
func (r *request) awaited() func(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.investigating:
		return r.transfer.Wait
	case r.probe != nil:
		return r.probe.connect
	default:
		return r.over.awaitLoss
	}
}

func (r *request) cancel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.transfer.Cancel()
}

func (r *request) release() error {
	r.drop()
	r.cancel()
	return nil
}

func (r *request) uses(local *p2p.Region) bool {
	return slices.ContainsFunc(r.pieces, func(p p2p.Piece) bool { return p.Local == local })
}
