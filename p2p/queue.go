package p2p

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/fifo"
)

// maxEvents is how many events wait to be read before the oldest is dropped.
const maxEvents = 4096

// Queue is things that have happened, oldest first. Each is given to one caller.
type Queue[T any] struct {
	engine *Engine
	limit  int     // if set, the oldest is dropped beyond it
	taken  func(T) // if set, frees what the item had reserved

	mu     sync.Mutex
	items  fifo.Queue[T]
	length atomic.Int64
	pushed wait.Notifier
}

// Notification is bytes that a peer sent, alone or after a transfer's data.
type Notification struct {
	From *Peer
	Data []byte
}

func (n Notification) cost() int64 { return entryCost + int64(len(n.Data)) }

// Event says that a peer has connected or, with an Err, that it is lost. Its
// notifications are queued before it is lost. A peer that is closed here gives no event.
// Either may give a later one with [ErrUnreadDropped].
type Event struct {
	Peer *Peer
	Err  error
}

func (e *Engine) startQueues() {
	e.completions = Queue[Completion]{engine: e, taken: func(Completion) { e.reserved.Add(-1) }}
	e.notifications = Queue[Notification]{engine: e, taken: func(n Notification) { n.From.unread.Add(-n.cost()) }}
	e.events = Queue[Event]{engine: e, limit: maxEvents}
}

// Completions has the outcome of each operation that was posted with [Report.Queue].
func (e *Engine) Completions() *Queue[Completion] { return &e.completions }

// Notifications has the notifications from all peers. A peer with 64 MiB unread there
// has further ones refused, as [errs.ErrBusy].
func (e *Engine) Notifications() *Queue[Notification] { return &e.notifications }

// Events has the latest 4,096 connections and losses of peers.
func (e *Engine) Events() *Queue[Event] { return &e.events }

func (q *Queue[T]) push(item T) {
	q.mu.Lock()
	if q.limit > 0 && q.items.Len() == q.limit {
		q.items.Pop()
	}
	q.items.Push(item)
	q.length.Store(int64(q.items.Len()))
	q.mu.Unlock()
	q.pushed.Notify()
}

// drop takes every item that fits.
func (q *Queue[T]) drop(fits func(T) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, item := range q.items.Clear() {
		if fits(item) {
			q.taken(item)
		} else {
			q.items.Push(item)
		}
	}
	q.length.Store(int64(q.items.Len()))
}

// Poll takes the oldest item, if there is one.
func (q *Queue[T]) Poll() (item T, ok bool) {
	if q.length.Load() == 0 {
		return item, false
	}
	q.mu.Lock()
	item, ok = q.items.Pop()
	q.length.Store(int64(q.items.Len()))
	q.mu.Unlock()
	if ok && q.taken != nil {
		q.taken(item)
	}
	return item, ok
}

// Wait takes the oldest item. It waits for one until ctx ends or the engine is closed.
// A queue serves all peers, so the loss of one does not end the wait: see [Peer.Gone].
func (q *Queue[T]) Wait(ctx context.Context) (item T, err error) {
	err = q.engine.await(ctx, &q.pushed, nil, func() (ok bool) { item, ok = q.Poll(); return ok })
	return item, wrap("Wait", err)
}
