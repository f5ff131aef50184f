// Package errs holds the error type and the error classes of every Halyard
// package and backend.
//
// Test for a class with [errors.Is]. Reach the operation, the backend and the
// vendor's own code with [errors.As] and an [*Error].
package errs

import (
	"errors"
	"fmt"
	"strings"
)

// The classes of failure. An error may match several: a collective that ended
// because a rank died is both ErrAborted and ErrPeerLost.
var (
	// ErrNotSupported means that the backend, library or machine lacks a feature.
	ErrNotSupported = errors.ErrUnsupported
	// ErrInvalidArgument means that the call, or its disagreement with another rank's, was refused.
	ErrInvalidArgument = errors.New("invalid argument")
	// ErrOutOfMemory means that memory, addresses or descriptors ran out.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrClosed means that the object was used after its Close.
	ErrClosed = errors.New("closed")
	// ErrBusy means that work is still in flight. The call may be tried again.
	ErrBusy = errors.New("busy")
	// ErrAborted means that some rank gave up a collective operation.
	ErrAborted = errors.New("aborted")
	// ErrStaleKey means that a key names memory that is no longer registered.
	ErrStaleKey = errors.New("stale key")
	// ErrDeviceLost means that the device fails all work until the process restarts.
	ErrDeviceLost = errors.New("device lost")
	// ErrPeerLost means that another rank died, left or never came.
	ErrPeerLost = errors.New("peer lost")
)

// Error is a failure with its context. Any field may be unset.
type Error struct {
	Op      string // the Halyard call that failed, such as "SymFlatMap"
	Backend string // the backend that served it, such as "host"
	Class   error  // one of this package's classes
	Code    int    // the vendor's or the kernel's error number
	Name    string // its symbolic name, such as "ENOMEM"
	Err     error  // what went wrong
}

// New returns an error of the class, with a message formatted as by [fmt.Errorf].
// It keeps the code of an error that the message wraps.
func New(class error, format string, args ...any) error {
	e := around(fmt.Errorf(format, args...))
	e.Class = class
	return e
}

// Wrap says in which call and on which backend err happened. It keeps the class
// and code of err, and returns nil for nil.
func Wrap(op, backend string, err error) error {
	if err == nil {
		return nil
	}
	e := around(err)
	e.Op, e.Backend = op, backend
	return e
}

func around(err error) *Error {
	e := &Error{Err: err}
	if cause, ok := errors.AsType[*Error](err); ok {
		e.Class = cause.Class
		e.Code, e.Name = cause.Code, cause.Name
	}
	return e
}

func (e *Error) Error() string {
	var text strings.Builder
	if e.Op != "" {
		text.WriteString(e.Op)
		if e.Backend != "" {
			text.WriteString(" on " + e.Backend)
		}
		text.WriteString(": ")
	}
	switch {
	case e.Err != nil:
		text.WriteString(e.Err.Error())
	case e.Class != nil:
		text.WriteString(e.Class.Error())
	default:
		text.WriteString("failed")
	}
	if e.Name != "" && !strings.Contains(text.String(), e.Name) {
		fmt.Fprintf(&text, " (%s, code %d)", e.Name, e.Code)
	}
	return text.String()
}

// Is reports whether target is the error's class.
func (e *Error) Is(target error) bool { return e.Class != nil && target == e.Class }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// RankError is a failure that one rank of a job caused or met. Every rank
// receives it with the same Rank.
type RankError struct {
	Rank int
	Err  error
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d: %v", e.Rank, e.Err) }

// Unwrap returns the failure as that rank reported it.
func (e *RankError) Unwrap() error { return e.Err }
