//go:build cgo

package capi

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/errs"
)

// firstHandle keeps a count or an index, passed by mistake, from being a handle.
const firstHandle = 1 << 40

var errStaleHandle = errors.New("it is zero, of another kind, or has been given up")

// The objects that C holds, by handle. Looking one up takes no lock.
var (
	handles     sync.Map
	handlesMade atomic.Uint64
)

// object is what a handle stands for.
type object interface {
	// kind works on a nil pointer.
	kind() string
}

// engineObject is given up with its engine.
type engineObject interface {
	object
	owner() *engine
}

func newHandle(o object) uint64 {
	handle := firstHandle + handlesMade.Add(1)
	handles.Store(handle, o)
	return handle
}

func find[T object](handle uint64) (T, error) {
	found, _ := handles.Load(handle)
	o, ok := found.(T)
	if !ok {
		return o, stale(o, handle)
	}
	return o, nil
}

func stale(o object, handle uint64) error {
	return fmt.Errorf("%#x is no %s: %w", handle, o.kind(), errStaleHandle)
}

// closeHandle closes the object and, if that works, deletes its handle. Of two concurrent callers, one gets errStaleHandle.
func closeHandle[T object](handle uint64, end func(T) error) error {
	o, err := find[T](handle)
	if err != nil {
		return err
	}
	if err := end(o); err != nil {
		return err
	}
	if _, first := handles.LoadAndDelete(handle); !first {
		return stale(o, handle)
	}
	return nil
}

// owned lists an engine's objects of one kind. It looks at every handle, so it is for teardown.
func owned[T engineObject](e *engine) iter.Seq2[uint64, T] {
	return func(yield func(uint64, T) bool) {
		for handle, found := range handles.Range {
			if o, ok := found.(T); ok && o.owner() == e && !yield(handle.(uint64), o) {
				return
			}
		}
	}
}

// closeOwn is closeHandle for what may belong to a job.
func closeOwn[T interface {
	object
	isOfJob() bool
}](handle uint64, end func(T) error) error {
	if o, err := find[T](handle); err == nil && o.isOfJob() {
		return invalid("the %s belongs to its job; close that", o.kind())
	}
	return closeUnlessBusy(handle, end)
}

// closeUnlessBusy is closeHandle for an object whose Close may report a failure of its last calls.
func closeUnlessBusy[T object](handle uint64, end func(T) error) error {
	var reported error
	err := closeHandle(handle, func(o T) error {
		reported = end(o)
		if errors.Is(reported, errs.ErrBusy) {
			return reported
		}
		return nil
	})
	return cmp.Or(err, reported)
}

// ofJob is embedded in what a job makes and closes itself.
type ofJob bool

func (o ofJob) isOfJob() bool { return bool(o) }
