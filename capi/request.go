//go:build cgo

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

// operation is a transfer, a send or a receive.
type operation interface {
	Done() (bool, error)
	Wait(ctx context.Context) error
	Cancel()
}

// request is a message, or a transfer that is prepared again whenever its peer gets a new connection.
// mu guards the fields below it; see engine for the lock order.
type request struct {
	engine *engine
	peer   *peer // nil for a receive from any
	op     p2p.Op
	pieces []p2p.Piece
	size   int // of the pieces
	// ctx is cancelled by release, which ends other threads' waits.
	ctx         context.Context
	cancelWaits context.CancelFunc

	mu     sync.Mutex
	conn   *connection
	work   operation
	result error // the latest post's, if that has failed
	// After a post has lost its connection, probe is the new connection, which shows whether the peer is gone.
	redialing bool
	probe     *connection
}

func (*request) kind() string     { return "request" }
func (r *request) owner() *engine { return r.engine }

func (e *engine) newRequest(p *peer) *request {
	r := &request{engine: e, peer: p}
	r.ctx, r.cancelWaits = context.WithCancel(context.Background())
	return r
}

// prepare keeps the pieces. It works for a lost peer too, which is for the post to report.
func (p *peer) prepare(op p2p.Op, pieces []p2p.Piece) (uint64, error) {
	return p.engine.create(func() (object, error) {
		r := p.engine.newRequest(p)
		r.op, r.pieces = op, pieces
		for _, piece := range pieces {
			r.size += piece.Len
		}
		return r, r.bind(p.latest.Load())
	})
}

func (r *request) bind(c *connection) error {
	transfer, err := c.Prepare(r.op, r.pieces)
	if err == nil {
		r.conn, r.work = c, transfer
	}
	return err
}

func (r *request) post(options p2p.PostOptions) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ctx.Err() != nil:
		return errReleased
	case r.op == p2p.Send || r.op == p2p.Recv:
		return invalid("a send or a receive cannot be posted again; make a new one")
	case errors.Is(r.outcome(), errPending):
		return errInFlight
	}
	c, err := r.peer.use()
	if err == nil && c != r.conn {
		err = r.bind(c)
	}
	if err == nil {
		err = r.work.(*p2p.Transfer).Post(options)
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

// pollTimeout has a thread that does nothing but poll wait instead, since it keeps a core from the
// engine's threads. A long transfer needs that core from its start: threads that wake to find it busy share another.
func (r *request) pollTimeout(spun time.Duration) time.Duration {
	const long = 8 << 20
	if spun > 200*time.Microsecond || spun > 10*time.Microsecond && r.size >= long {
		return time.Millisecond
	}
	return 0
}

// outcome stays pending after a broken connection until it is known whether the peer is gone.
func (r *request) outcome() error {
	if r.result == nil {
		done, err := r.work.Done()
		if !done {
			return errPending
		}
		if errors.Is(err, errs.ErrAborted) { // a cancellation that the peer reports has only its class
			err = errs.New(p2p.ErrCancelled, "%w", err)
		}
		r.result, r.redialing = err, r.peer != nil && errors.Is(err, errs.ErrPeerLost)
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
		return r.work.Wait
	case r.probe != nil:
		return r.probe.connect
	default:
		return r.conn.awaitLoss
	}
}

func (r *request) cancel() {
	if r.op == p2p.Send || r.op == p2p.Recv { // whose work is never replaced, and may keep a poll waiting for the lock
		r.work.Cancel()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.work.Cancel()
}

func (r *request) release() error {
	r.cancelWaits()
	r.cancel()
	return nil
}
