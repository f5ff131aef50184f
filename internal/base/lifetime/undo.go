package lifetime

import (
	"errors"
	"slices"

	"github.com/halyard/halyard/errs"
)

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
