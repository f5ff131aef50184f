package wait

import "time"

// Ticker paces a watcher that looks for failures every [MaxNap]. All tickers of a process
// fire together, so that it wakes no more often for having many.
type Ticker struct{ timer *time.Timer }

// NewTicker returns a ticker, which needs no stopping.
func NewTicker() Ticker { return Ticker{time.NewTimer(MaxNap)} }

// Next returns a channel that gets the next tick.
func (t Ticker) Next() <-chan time.Time {
	t.timer.Reset(MaxNap - now()%MaxNap)
	return t.timer.C
}
