package p2p

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// bell wakes the goroutines that wait for something to change.
type bell struct {
	listening atomic.Int32
	mu        sync.Mutex
	listeners []chan struct{}
	spare     []chan struct{}
}

func (b *bell) ring() {
	if b.listening.Load() == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, listener := range b.listeners {
		select {
		case listener <- struct{}{}:
		default:
		}
	}
}

// await returns nil once done does true, or else when ctx ends or closed is.
func (b *bell) await(ctx context.Context, closed <-chan struct{}, done func() bool) error {
	listener := b.listen()
	defer b.leave(listener)
	for err := error(nil); !done(); {
		if err != nil {
			return err
		}
		select {
		case <-listener:
		case <-ctx.Done():
			err = ctx.Err()
		case <-closed:
			err = errEngineClosed
		}
	}
	return nil
}

func (b *bell) listen() (listener chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := len(b.spare) - 1; last >= 0 {
		listener, b.spare = b.spare[last], b.spare[:last]
	} else {
		listener = make(chan struct{}, 1)
	}
	b.listeners = append(b.listeners, listener)
	b.listening.Add(1)
	return listener
}

func (b *bell) leave(listener chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.listeners = slices.DeleteFunc(b.listeners, func(other chan struct{}) bool { return other == listener })
	b.spare = append(b.spare, listener)
	b.listening.Add(-1)
}
