package capi

// #include "entry.h"
import "C"

import (
	"context"
	"errors"
	"sync"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

const maxEvents = 4096

// peerEvent has no reference to its peer, which would keep that one's buffers alive.
type peerEvent struct {
	id           uint64
	status       C.halyard_status
	name, reason string
}

// events has an engine's latest connections and their ends. Writers hold mu, and no other lock.
type events struct {
	mu     sync.Mutex
	queue  chan *peerEvent
	closed chan struct{}
}

func (q *events) add(p *p2p.Peer, ended error) {
	event := &peerEvent{id: idOf(p), status: statusOf(ended), name: p.Name()}
	if ended != nil {
		event.reason = ended.Error()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) == maxEvents {
		q.poll()
	}
	q.queue <- event
}

// awaitClose reports a connection that both ends have released, as p2p does not.
func (q *events) awaitClose(p *p2p.Peer) {
	select {
	case <-q.closed:
	case <-p.Gone():
		if err := p.Err(); errors.Is(err, errs.ErrClosed) && !errors.Is(err, errs.ErrPeerLost) {
			q.add(p, err)
		}
	}
}

func (q *events) poll() *peerEvent {
	select {
	case event := <-q.queue:
		return event
	default:
		return nil
	}
}

func (q *events) take(ctx context.Context) (*peerEvent, error) {
	if event := q.poll(); event != nil {
		return event, nil
	}
	select {
	case event := <-q.queue:
		return event, nil
	case <-q.closed:
		return nil, errs.New(errs.ErrClosed, "the engine was destroyed")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

//export goPeerEventTake
func goPeerEventTake(handle C.halyard_engine, timeout C.int64_t, into *C.halyard_peer_event) C.halyard_status {
	return guardFill(handle, into, func(e *engine) error {
		return withTimeout(context.Background(), milliseconds(timeout), func(ctx context.Context) error {
			event, err := e.events.take(ctx)
			if err != nil {
				return err
			}
			into.id, into.status = C.uint64_t(event.id), event.status
			into.name_length = storeName(&into.name, event.name)
			storeText(into.reason[:], event.reason)
			return nil
		})
	})
}
