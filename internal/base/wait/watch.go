package wait

import (
	"context"
	"sync"
	"time"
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

// Ticker paces a watcher that looks for failures every [MaxSleep]. All tickers of a process
// fire together, so that it wakes no more often for having many.
type Ticker struct{ timer *time.Timer }

// NewTicker returns a ticker, which needs no stopping.
func NewTicker() Ticker { return Ticker{time.NewTimer(MaxSleep)} }

// Next returns a channel that gets the next tick.
func (t Ticker) Next() <-chan time.Time { return t.NextOf(MaxSleep) }

// NextOf is Next for a period that is a multiple of [MaxSleep].
func (t Ticker) NextOf(period time.Duration) <-chan time.Time {
	t.timer.Reset(period - now()%period)
	return t.timer.C
}

// Ended makes a collective step's result match the context's error too, if the context has ended.
// The text stays as every other rank has it.
func Ended(ctx context.Context, result error) error {
	if ctx.Err() == nil || result == nil {
		return result
	}
	return endedError{result, ctx.Err()}
}

type endedError struct {
	error
	ended error
}

func (e endedError) Unwrap() []error { return []error{e.error, e.ended} }
