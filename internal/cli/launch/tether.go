package launch

import "golang.org/x/sys/unix"

// tether has the kernel kill a process group when this process lets go of it, even
// by being killed. A parent-death signal would miss the children of go run or sh -c.
//
// It is a pipe, both ends of which ask for SIGKILL to the group in place of SIGIO.
// Whichever end is closed first sets off the other.
type tether [2]int

func newTether() (t tether, err error) {
	err = unix.Pipe2(t[:], unix.O_CLOEXEC)
	return t, err
}

// attach does nothing in a sandbox without signal-driven I/O. Jobs still run there,
// with the parent-death signal alone.
func (t tether) attach(group int) {
	for _, end := range t {
		for _, call := range [][2]int{{unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETOWN, -group}, {unix.F_SETFL, unix.O_ASYNC}} {
			if _, err := unix.FcntlInt(uintptr(end), call[0], call[1]); err != nil {
				return
			}
		}
	}
}

func (t tether) cut() {
	for _, end := range t {
		_ = unix.Close(end) // a pipe has nothing to flush
	}
}
