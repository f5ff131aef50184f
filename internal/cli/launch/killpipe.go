package launch

import "golang.org/x/sys/unix"

// killPipe has the kernel kill a process group when this process closes it, even
// by being killed. A parent-death signal would miss the children of go run or sh -c.
//
// It is a pipe, both ends of which ask for SIGKILL to the group in place of SIGIO.
// Closing either end raises the signal on the other.
type killPipe [2]int

func newKillPipe() (pipe killPipe, err error) {
	err = unix.Pipe2(pipe[:], unix.O_CLOEXEC)
	return pipe, err
}

// attach does nothing in a sandbox without signal-driven I/O. Jobs still run there,
// with the parent-death signal alone.
func (pipe killPipe) attach(group int) {
	for _, end := range pipe {
		for _, call := range [][2]int{{unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETOWN, -group}, {unix.F_SETFL, unix.O_ASYNC}} {
			if _, err := unix.FcntlInt(uintptr(end), call[0], call[1]); err != nil {
				return
			}
		}
	}
}

func (pipe killPipe) close() {
	for _, end := range pipe {
		_ = unix.Close(end) // a pipe has nothing to flush
	}
}
