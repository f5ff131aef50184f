package sys

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
)

// WithFD calls use with the descriptor of a file or socket, which stays open meanwhile.
func WithFD(file syscall.Conn, use func(fd int) error) error {
	var result error
	conn, err := file.SyscallConn()
	if err == nil {
		err = conn.Control(func(fd uintptr) { result = use(int(fd)) })
	}
	if err != nil {
		return errs.New(errs.ErrInvalidArgument, "the descriptor is missing or closed")
	}
	return result
}

// Dup returns a second, close-on-exec descriptor of the file.
func Dup(file *os.File) (dup *os.File, err error) {
	err = WithFD(file, func(fd int) error {
		fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			dup = os.NewFile(uintptr(fd), file.Name())
		}
		return Error("dup", err)
	})
	return dup, err
}

// CloseFiles closes descriptors of memory, pipes and sockets, where closing
// cannot lose data. It skips nil ones.
func CloseFiles(files ...*os.File) {
	for _, file := range files {
		if file != nil {
			_ = file.Close()
		}
	}
}
