package streamq

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
)

// Turn is a place in the order of a queue's work, from 0.
type Turn uint64

// Turns has work run one at a time, in the order in which it was numbered. It takes no lock.
type Turns struct {
	taken    atomic.Uint64
	finished wait.Counter
}

// Take returns the next turn. Finish must follow, once.
func (t *Turns) Take() Turn { return Turn(t.taken.Add(1) - 1) }

// TakeIfIdle takes a turn only if that is due at once.
func (t *Turns) TakeIfIdle() bool {
	next := t.finished.Load()
	return t.taken.CompareAndSwap(next, next+1)
}

// IsDue reports whether all earlier turns have finished.
func (t *Turns) IsDue(turn Turn) bool { return t.finished.Load() >= uint64(turn) }

// AwaitTurn also ends when failure returns an error. It asks that last, since work that gives up finishes out of turn.
func (t *Turns) AwaitTurn(ctx context.Context, turn Turn, failure func() error) error {
	if t.IsDue(turn) {
		return failure()
	}
	return wait.Until(ctx, func() (bool, error) { return t.IsDue(turn), failure() },
		func(time.Duration) { t.finished.Sleep(uint64(turn), wait.MaxSleep) })
}

// Finish ends one turn.
func (t *Turns) Finish() { t.finished.Increment() }

// IsIdle reports whether every turn so far has finished.
func (t *Turns) IsIdle() bool { return t.IsDue(Turn(t.taken.Load())) }

// AwaitIdle waits for every turn that has been taken so far.
func (t *Turns) AwaitIdle(ctx context.Context) error {
	next := Turn(t.taken.Load())
	return wait.For(ctx, func() bool { return t.IsDue(next) })
}
