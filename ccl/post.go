package ccl

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

// AnyRank has [Comm.PostRecv] take a message from whichever rank sends one.
const AnyRank = -1

// PostSend starts to send the span to a [Comm.PostRecv] with the same tag, and returns at once.
//
// Posted messages progress in the background, on any library and in any memory. Those with one
// sender and tag match in the order of posting. They are ordered neither with the communicator's
// other calls, [Comm.Send] and [Comm.Recv] included, nor with any stream.
func (c *Comm) PostSend(send device.Span, peer int, tag uint32) (*Request, error) {
	return c.post(&Request{isSend: true, span: send, peer: peer, tag: tag})
}

// PostRecv starts to receive the peer's next message with that tag, and returns at once.
// A message of another length than the span's aborts the communicator.
func (c *Comm) PostRecv(recv device.Span, peer int, tag uint32) (*Request, error) {
	return c.post(&Request{span: recv, peer: peer, tag: tag})
}

func (c *Comm) post(r *Request) (*Request, error) {
	r.comm = c
	if err := c.life.Hold(); err != nil {
		return nil, c.wrap(r.name(), err)
	}
	defer c.life.Release()
	err := c.drv.Err()
	if r.peer >= c.Size() || r.peer < 0 && (r.isSend || r.peer != AnyRank) {
		err = invalid("there is no rank %d among %d", r.peer, c.Size())
	}
	if err == nil {
		err = c.messenger.post(r)
	}
	if err != nil {
		return nil, c.wrap(r.name(), err)
	}
	return r, nil
}

// Request is a posted send or receive. It uses its span until it is done, and needs no Close.
// Any goroutine may call it.
type Request struct {
	comm   *Comm
	isSend bool
	span   device.Span
	peer   int
	tag    uint32

	// handed is closed once a send that had to wait for its peer's address has sending or refusal set.
	handed    chan struct{}
	sending   *p2p.Sending
	receiving *p2p.Receiving
	refusal   error
	orphaned  atomic.Bool // the receive was cancelled because its sender is gone

	concluded sync.Once
	result    error
}

func (r *Request) name() string {
	if r.isSend {
		return "PostSend"
	}
	return "PostRecv"
}

// Done reports whether the request has finished, and its error if it failed. It does not wait for the peer.
func (r *Request) Done() (bool, error) {
	done, outcome := r.outcome()
	if !done {
		return false, nil
	}
	r.concluded.Do(func() { r.result = r.conclude(outcome) })
	return true, r.comm.wrap(r.name(), r.result)
}

// Wait returns the request's error once it has finished. It also ends when the peer is gone or the
// communicator fails. If ctx ends first, the request goes on: wait again, or abort it.
func (r *Request) Wait(ctx context.Context) error {
	r.comm.messenger.awaited.Store(r)
	r.await(ctx)
	done, err := r.Done()
	if !done {
		return r.comm.wrap(r.name(), ctx.Err())
	}
	r.comm.messenger.awaited.CompareAndSwap(r, nil)
	return err
}

// Abort gives up a request that is not done, and with it the communicator. The error that all ranks
// get names the rank that holds the request up. Abort returns the request's result, and the span
// is then touched no more.
func (r *Request) Abort(cause error) error {
	if done, _ := r.outcome(); !done && r.comm.drv.Err() == nil {
		_ = r.comm.messenger.fail(r.comm.messenger.blame(r, cause)) // Wait returns it
	}
	return r.Wait(context.Background())
}

// Peer returns the rank at the other end. It is [AnyRank] until such a receive has matched.
func (r *Request) Peer() int {
	if r.peer == AnyRank {
		if envelope := r.receiving.Envelope(); envelope.From != nil {
			return senderOf(envelope.Tag)
		}
	}
	return r.peer
}

func (r *Request) await(ctx context.Context) {
	if r.handed != nil {
		select {
		case <-r.handed:
		case <-ctx.Done():
			return
		}
	}
	switch { // outcome has the result
	case r.sending != nil:
		_ = r.sending.Wait(ctx)
	case r.receiving != nil:
		_ = r.receiving.Wait(ctx)
	}
}

// outcome is the result in the engine's terms.
func (r *Request) outcome() (done bool, err error) {
	if r.handed != nil {
		select {
		case <-r.handed:
		default:
			return false, nil
		}
	}
	switch {
	case r.sending != nil:
		return r.sending.Done()
	case r.receiving != nil:
		return r.receiving.Done()
	default:
		return true, r.refusal
	}
}

// conclude turns an outcome into one that names ranks, and fails the communicator where others may depend on it.
func (r *Request) conclude(outcome error) error {
	m := r.comm.messenger
	if !r.isSend && (outcome == nil || errors.Is(outcome, p2p.ErrTruncated)) {
		if sent := r.receiving.Envelope().Len; sent != r.span.Len() {
			return m.fail(m.view.Blame(r.Peer(), invalid("sends %d bytes with tag %d to rank %d, which expects %d", sent, r.tag, r.comm.Rank(), r.span.Len())))
		}
	}
	switch {
	case outcome == nil:
		return nil
	case r.comm.drv.Err() != nil:
		return r.comm.drv.Err()
	case r.orphaned.Load() || errors.Is(outcome, errs.ErrPeerLost):
		return m.explainLoss(r.Peer(), outcome)
	case errors.Is(outcome, errs.ErrClosed):
		return errs.New(errs.ErrClosed, "the communicator was closed first")
	default:
		return m.fail(fmt.Errorf("%s: %w", r, outcome))
	}
}

func (r *Request) String() string {
	switch {
	case r.isSend:
		return fmt.Sprintf("send of %d bytes with tag %d to rank %d", r.span.Len(), r.tag, r.peer)
	case r.peer == AnyRank:
		return fmt.Sprintf("receive of %d bytes with tag %d from any rank", r.span.Len(), r.tag)
	default:
		return fmt.Sprintf("receive of %d bytes with tag %d from rank %d", r.span.Len(), r.tag, r.peer)
	}
}

// The engine's tag has the sender's rank above the user's, so that a receive needs no connection.
const senderShift = 32

func engineTag(sender int, tag uint32) p2p.Tag {
	if sender == AnyRank {
		return p2p.Tagged(uint64(tag)).Ignoring(1<<64 - 1<<senderShift)
	}
	return p2p.Tagged(uint64(sender)<<senderShift | uint64(tag))
}

func senderOf(tag p2p.Tag) int {
	value, _ := tag.Value()
	return int(value >> senderShift)
}
