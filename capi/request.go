package capi

import (
	"context"
	"errors"
	"fmt"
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

// request is a transfer that is prepared again whenever its peer gets a new connection.
// mu guards the fields below it; see engine for the lock order.
type request struct {
	peer   *peer
	op     p2p.Op
	pieces []p2p.Piece
	// ctx is cancelled by release, which ends other threads' waits.
	ctx         context.Context
	cancelWaits context.CancelFunc

	mu       sync.Mutex
	conn     *connection
	transfer *p2p.Transfer
	result   error // the latest post's, if that has failed
	// After a post has lost its connection, probe is the new connection, which shows whether the peer is gone.
	redialing bool
	probe     *connection
}

func (*request) kind() string     { return "request" }
func (r *request) owner() *engine { return r.peer.engine }

// prepare keeps the pieces. It works for a lost peer too, which is for the post to report.
func (p *peer) prepare(op p2p.Op, pieces []p2p.Piece) (uint64, error) {
	return p.engine.create(func() (object, error) {
		r := &request{peer: p, op: op, pieces: pieces}
		r.ctx, r.cancelWaits = context.WithCancel(context.Background())
		return r, r.bind(p.latest.Load())
	})
}

func (r *request) bind(c *connection) error {
	transfer, err := c.Prepare(r.op, r.pieces)
	if err == nil {
		r.conn, r.transfer = c, transfer
	}
	return err
}

func (r *request) post(notification []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ctx.Err() != nil:
		return errReleased
	case errors.Is(r.outcome(), errPending):
		return errInFlight
	}
	c, err := r.peer.use()
	if err == nil && c != r.conn {
		err = r.bind(c)
	}
	if err == nil {
		err = r.transfer.Post(p2p.PostOptions{Notification: notification})
	}
	r.result = err
	r.redialing, r.probe = c != nil && errors.Is(err, errs.ErrPeerLost), nil
	return r.outcome()
}

func (r *request) poll() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.outcome()
}

// outcome stays pending after a broken connection until it is known whether the peer is gone.
func (r *request) outcome() error {
	if r.result == nil {
		done, err := r.transfer.Done()
		if !done {
			return errPending
		}
		r.result, r.redialing = err, errors.Is(err, errs.ErrPeerLost)
	}
	if r.redialing {
		r.redialing = !r.redial()
		if r.redialing {
			return errPending
		}
	}
	return r.result
}

// redial dials again, unless dialling is what failed. It reports whether the result is final.
func (r *request) redial() bool {
	switch {
	case !r.conn.established():
		return true
	case r.conn.Err() == nil: // a direct copy sees the break before the connection does
		return false
	case r.probe == nil:
		r.probe, _ = r.peer.use()
		if r.probe == nil {
			return true
		}
		_ = withTimeout(r.ctx, 0, r.probe.connect) // only starts to dial
	}
	switch failure := r.probe.Err(); {
	case r.probe.established():
		r.result = fmt.Errorf("%w: %s", errInterrupted, r.result.Error())
	case failure != nil:
		r.result = fmt.Errorf("%s; on dialling again: %w", r.result.Error(), failure)
	default:
		return false
	}
	return true
}

func (r *request) wait(timeout time.Duration) error {
	if err := r.poll(); timeout == 0 || !errors.Is(err, errPending) {
		return err
	}
	err := withTimeout(r.ctx, timeout, func(ctx context.Context) error {
		for ctx.Err() == nil && errors.Is(r.poll(), errPending) {
			_ = r.awaited()(ctx) // the poll gives the result
		}
		return ctx.Err()
	})
	switch {
	case r.ctx.Err() != nil:
		return errReleased
	case errors.Is(err, errThreadInterrupted):
		return err
	default:
		return r.poll()
	}
}

// awaited returns the wait for what keeps the request pending.
func (r *request) awaited() func(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.redialing:
		return r.transfer.Wait
	case r.probe != nil:
		return r.probe.connect
	default:
		return r.conn.awaitLoss
	}
}

func (r *request) cancel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.transfer.Cancel()
}

func (r *request) release() error {
	r.cancelWaits()
	r.cancel()
	return nil
}
