// Package lifetime gives every closable object the same rules: Close refuses new use
// at once, waits a while for work in flight, undoes exactly the steps that were
// done, and can be tried again. A parent is released with its last child.
package lifetime

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/halyard/halyard/errs"
)

// DefaultTimeout is how long Close waits for work in flight unless told otherwise.
const DefaultTimeout = 5 * time.Second

// Handle is the lifetime of one object. Start it with Init or with a parent's Adopt.
//
// Lock order: a child's closing, its parent's closing, then any one family lock.
type Handle struct {
	// Settle, if set, waits for work that outlives the call that began it.
	Settle func(ctx context.Context) error

	noun    string
	timeout time.Duration
	holds   Holds

	family   sync.Mutex
	children map[*Handle]struct{}

	closing sync.Mutex
	parent  *Handle
	settled bool
	steps   []step
}

// Init starts a handle that has no parent. The noun names the object in errors.
func (h *Handle) Init(noun string, timeout time.Duration) {
	h.noun, h.timeout = noun, cmp.Or(max(timeout, 0), DefaultTimeout)
}

// Adopt starts child, and keeps h from being released until child is.
func (h *Handle) Adopt(child *Handle, noun string) error {
	h.family.Lock()
	defer h.family.Unlock()
	if err := h.Err(); err != nil {
		return err
	}
	if h.children == nil {
		h.children = map[*Handle]struct{}{}
	}
	h.children[child] = struct{}{}
	child.Init(noun, h.timeout)
	child.parent = h
	return nil
}

// Err returns an error of class ErrClosed once Close has been called.
func (h *Handle) Err() error {
	if h.Closed() {
		return h.errClosed()
	}
	return nil
}

//go:noinline
func (h *Handle) errClosed() error { return errs.New(errs.ErrClosed, "the %s is closed", h.noun) }

// Closed reports whether Close has been called.
func (h *Handle) Closed() bool { return h.holds.refusal.Load() != nil }

// Hold keeps the object whole until Release, or says that it is closed.
func (h *Handle) Hold() error {
	if h.holds.Hold() != nil {
		return h.errClosed()
	}
	return nil
}

// Release ends one Hold.
func (h *Handle) Release() { h.holds.Release() }

// Refuse makes every later Hold and Adopt fail, as Close does first.
func (h *Handle) Refuse() {
	h.family.Lock()
	defer h.family.Unlock()
	h.holds.refusal.Store(&errs.ErrClosed) // errClosed adds the noun, so that Close formats nothing
}

// Close refuses new use and releases the object, now or with its last open child.
// It also retries each child whose own Close failed.
func (h *Handle) Close() error {
	h.Refuse()
	if err := h.settle(); err != nil {
		return err
	}
	var failures []error
	for _, child := range h.listChildren() {
		if child.Closed() {
			failures = append(failures, child.Close())
		}
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return h.release()
}

// Fail closes an object whose set-up failed with cause, and returns cause with
// any failure to undo it. What could not be undone is left to the parent's Close.
func (h *Handle) Fail(cause error) error {
	if err := h.Close(); err != nil {
		return errors.Join(cause, errs.Wrap("undoing that", "", err))
	}
	return cause
}

func (h *Handle) listChildren() []*Handle {
	h.family.Lock()
	defer h.family.Unlock()
	return slices.Collect(maps.Keys(h.children))
}

// settle waits until no call and no queued work uses the object.
func (h *Handle) settle() error {
	h.closing.Lock()
	defer h.closing.Unlock()
	if h.settled {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), h.timeout)
	defer cancel()
	err := h.holds.Wait(ctx)
	if err == nil && h.Settle != nil {
		err = h.Settle(ctx)
	}
	explained := errors.Is(err, errs.ErrBusy) // by Settle, which knows more
	if err != nil && errors.Is(err, ctx.Err()) && !explained {
		return errs.New(errs.ErrBusy, "the %s still has work in flight after %v; nothing was freed, and Close may be tried again", h.noun, h.timeout)
	}
	h.settled = err == nil
	return err
}

// release undoes the object if it is settled and childless, and then its parent likewise.
func (h *Handle) release() error {
	if !h.Closed() {
		return nil
	}
	h.closing.Lock()
	defer h.closing.Unlock()
	if !h.settled || len(h.listChildren()) > 0 {
		return nil
	}
	if err := h.undo(); err != nil || h.parent == nil {
		return err
	}
	h.parent.family.Lock()
	delete(h.parent.children, h)
	h.parent.family.Unlock()
	if err := h.parent.release(); err != nil {
		return err
	}
	h.parent = nil
	return nil
}

type step struct {
	undo       func() error
	foundation bool
}

// Defer records how to undo a step that has just succeeded. Steps are undone last
// first, and one that fails does not keep the others from running.
func (h *Handle) Defer(undo func() error) { h.steps = append(h.steps, step{undo: undo}) }

// DeferFoundation is Defer for a step that the later ones rest on, as mappings rest
// on their address range. It is undone only when all of them have been.
func (h *Handle) DeferFoundation(undo func() error) {
	h.steps = append(h.steps, step{undo: undo, foundation: true})
}

// undo runs the recorded steps and keeps those that failed or had to wait.
func (h *Handle) undo() error {
	var failures []error
	for i, s := range slices.Backward(h.steps) {
		if s.foundation && failures != nil {
			continue
		}
		err := s.undo()
		if Undone(err) {
			h.steps = slices.Delete(h.steps, i, i+1)
			continue
		}
		failures = append(failures, err)
		if errors.Is(err, errs.ErrBusy) {
			break // the work in flight may need the rest as well
		}
	}
	return errors.Join(failures...)
}

// Keep holds back the release of another object, as a parent's is, until the steps
// recorded after this one are undone.
func (h *Handle) Keep(other *Handle) error {
	link := new(Handle)
	if err := other.Adopt(link, h.noun); err != nil {
		return err
	}
	h.DeferFoundation(link.Close)
	return nil
}

// Undone reports whether an undo with that outcome needs no retry. What a lost
// device held is gone with it.
func Undone(err error) bool { return err == nil || errors.Is(err, errs.ErrDeviceLost) }

// CloseEach closes every item, whatever the others return, and joins the failures.
func CloseEach[T any](items []T, closeOne func(T) error) error {
	var failures []error
	for _, item := range items {
		failures = append(failures, closeOne(item))
	}
	return errors.Join(failures...)
}
