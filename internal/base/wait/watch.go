package wait

import (
	"context"
	"sync"
)

// Watch returns a context that also ends, with that cause, soon after check first
// returns an error. Once stop has returned, check is called no more.
func Watch(ctx context.Context, check func() error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ticker := NewTicker(); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-ticker.Next():
				if err := check(); err != nil {
					cancel(err)
				}
			}
		}
	})
	return ctx, func() { cancel(nil); watcher.Wait() }
}
