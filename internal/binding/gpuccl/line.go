//go:build cgo && (cuda || maca)

package gpuccl

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"errors"
	"strings"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// line is a way into the library, for one goroutine at a time.
type line struct {
	*library
	life lifetime.Handle
	gpu  gpu.Attachment
	c    *C.hy_line
}

// newLine returns a line that binds no device.
func (l *library) newLine() *line {
	n := &line{library: l, c: (*C.hy_line)(C.malloc(C.sizeof_hy_line))}
	*n.c = C.hy_line{api: l.api}
	n.life.Init("library handle", 0)
	n.life.DeferFoundation(func() error { C.free(unsafe.Pointer(n.c)); return nil })
	return n
}

// lineTo returns a line that binds the device, and keeps its context until it is closed.
func (l *library) lineTo(dev *device.Device) (*line, error) {
	attachment, err := gpu.Attach(l.vendor.Devices, dev.Info().UUID)
	if err != nil {
		return nil, err
	}
	n := l.newLine()
	n.gpu, n.c.caller = attachment, C.uintptr_t(attachment.Caller())
	n.life.DeferFoundation(attachment.Close)
	return n, nil
}

// errInProgress is the answer of a library that goes on with the call on a thread of its own.
var errInProgress = errors.New("in progress")

// check turns the code of the line's latest crossing into an error.
func (n *line) check(code C.int) error {
	switch {
	case code == 0:
		return nil
	case code == C.HY_CCL_IN_PROGRESS:
		return errInProgress
	case code < 0:
		return n.gpu.Failure(C.GoString(n.c.failed), int(-code))
	}
	text := n.title() + " failed in the background"
	if symbol := n.symbols[C.GoString(n.c.failed)]; symbol != "" {
		text = symbol + " failed"
	}
	detail := n.detail()
	err := &errs.Error{Class: classOf(code, detail), Code: int(code), Name: "unknown error", Err: errors.New(text + ": " + detail)}
	if int(code) < len(n.vendor.Results) {
		err.Name = n.vendor.Results[code]
	}
	return err
}

// detail returns the library's words on the latest failure. Words that it had before the
// call are another failure's, unless this same call has failed with them before.
func (n *line) detail() string {
	slot, words := C.GoString(n.c.failed), strings.TrimSpace(C.GoString(&n.c.detail[0]))
	if n.c.instead == nil {
		n.lastWords.Store(slot, words)
	} else if own, _ := n.lastWords.Load(slot); own != words {
		return C.GoString(n.c.instead)
	}
	return words
}

func classOf(code C.int, detail string) error {
	switch {
	case code == C.HY_CCL_INVALID_ARGUMENT: // "invalid usage" is also said of a machine's settings
		return errs.ErrInvalidArgument
	case code == C.HY_CCL_REMOTE_ERROR:
		return errs.ErrPeerLost
	case strings.Contains(detail, "out of memory"): // all the driver's errors share one code
		return errs.ErrOutOfMemory
	default:
		return nil
	}
}
