// Package sys wraps the Linux calls that several packages share.
package sys

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
)

// Error gives a failed system call its class, code and name. It returns nil for nil.
func Error(call string, err error) error {
	if err == nil {
		return nil
	}
	classified := &errs.Error{Err: fmt.Errorf("%s: %w", call, err)}
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		return classified
	}
	classified.Code, classified.Name = int(errno), unix.ErrnoName(errno)
	switch errno {
	case unix.ENOMEM, unix.ENOSPC, unix.EFBIG, unix.EMFILE, unix.ENFILE:
		classified.Class = errs.ErrOutOfMemory
	case unix.EINVAL, unix.EBADF, unix.EFAULT:
		classified.Class = errs.ErrInvalidArgument
	case unix.ENOSYS, unix.EOPNOTSUPP:
		classified.Class = errs.ErrNotSupported
	default:
	}
	return classified
}

// Retry repeats call for as long as a signal interrupts it.
func Retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
