package lifetime

import (
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
)

// Holds is a use count that can refuse new users. It has no lock, and its zero value is open.
// Hold raises the count and then looks for a refusal, so once Idle is true after Refuse, no holder can come.
type Holds struct {
	count   atomic.Int64
	refusal atomic.Pointer[error]
}

// Hold counts the caller in until Release, or returns the cause given to Refuse.
func (h *Holds) Hold() error {
	h.count.Add(1)
	if cause := h.refusal.Load(); cause != nil {
		h.count.Add(-1)
		return *cause
	}
	return nil
}

// Retain is a Hold that cannot be refused, for work that a holder hands on.
func (h *Holds) Retain() { h.count.Add(1) }

// Release ends one Hold or Retain.
func (h *Holds) Release() { h.count.Add(-1) }

// Refuse makes every later Hold fail. The first cause stays.
func (h *Holds) Refuse(cause error) { h.refusal.CompareAndSwap(nil, &cause) }

// Reopen undoes Refuse.
func (h *Holds) Reopen() { h.refusal.Store(nil) }

// Err returns the cause given to Refuse, or nil.
func (h *Holds) Err() error {
	if cause := h.refusal.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Idle reports whether there is no holder.
func (h *Holds) Idle() bool { return h.count.Load() == 0 }

// Wait returns when there is no holder, or ctx ends.
func (h *Holds) Wait(ctx context.Context) error { return wait.For(ctx, h.Idle) }

// Drain is Refuse and a Wait without limit, for holders that are sure to finish.
func (h *Holds) Drain(cause error) {
	h.Refuse(cause)
	wait.Forever(h.Idle)
}
