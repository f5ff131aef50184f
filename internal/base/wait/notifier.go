package wait

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Notifier wakes the goroutines of this process that wait for a condition. Unlike a futex it
// blocks no thread and ends with a context at once. A waiter registers and then tests the
// condition; a writer changes it and then calls Notify. mu is a leaf lock.
type Notifier struct {
	listening atomic.Int32
	mu        sync.Mutex
	listeners []chan struct{}
	spare     []chan struct{}
}

// Notify takes no lock while nobody waits.
func (n *Notifier) Notify() {
	if n.listening.Load() == 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, listener := range n.listeners {
		TrySend(listener, struct{}{})
	}
}

// Await returns nil once done reports true, or else the error of ctx or the cause of owner, whichever ends first.
func (n *Notifier) Await(ctx, owner context.Context, done func() bool) error {
	listener := n.listen()
	defer n.leave(listener)
	for err := error(nil); !done(); {
		if err != nil {
			return err
		}
		select {
		case <-listener:
		case <-ctx.Done():
			err = ctx.Err()
		case <-owner.Done():
			err = context.Cause(owner)
		}
	}
	return nil
}

func (n *Notifier) listen() (listener chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if last := len(n.spare) - 1; last >= 0 {
		listener, n.spare = n.spare[last], n.spare[:last]
	} else {
		listener = make(chan struct{}, 1)
	}
	n.listeners = append(n.listeners, listener)
	n.listening.Add(1)
	return listener
}

func (n *Notifier) leave(listener chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners = slices.DeleteFunc(n.listeners, func(other chan struct{}) bool { return other == listener })
	n.spare = append(n.spare, listener)
	n.listening.Add(-1)
}

// TrySend never blocks: it drops the value if the channel is full or nil.
func TrySend[T any](to chan T, value T) {
	select {
	case to <- value:
	default:
	}
}

// IsClosed tests a channel that is never sent on, without blocking.
func IsClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
