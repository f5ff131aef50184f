package sys

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// WatchProcess calls ended, from another goroutine or before it returns, once the process has
// exited. The end of its sockets does not show that, if it has forked a child that holds them.
// After stop has returned, ended is not called.
//
// It does nothing for this process, for the 0 that stands for a process in another PID
// namespace, or if there is no descriptor to spare. The caller's timeout covers those.
func WatchProcess(pid int, ended func()) (stop func()) {
	if pid == 0 || pid == os.Getpid() {
		return func() {}
	}
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		ended()
	}
	if err != nil {
		return func() {}
	}
	_ = unix.SetNonblock(fd, true) // so that Go's poller takes it; it cannot fail
	file, done := os.NewFile(uintptr(fd), "pidfd"), make(chan struct{})
	go func() {
		defer close(done)
		raw, err := file.SyscallConn()
		if err == nil && raw.Read(isReadable) == nil {
			ended()
		}
	}()
	return func() { CloseFiles(file); <-done }
}

func isReadable(fd uintptr) bool {
	ready := 0
	_ = Retry(func() (err error) { // a failure leaves it to the poller
		ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return err
	})
	return ready > 0
}
