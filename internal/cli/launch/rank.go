package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/launchenv"
)

// rank is a process, and the process group that it leads.
type rank struct {
	pid      int
	killPipe killPipe
	ended    bool
}

func startRank(command []string, number, size int, job string, exits chan<- exit) (*rank, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(),
		launchenv.RankVariable+"="+strconv.Itoa(number),
		launchenv.SizeVariable+"="+strconv.Itoa(size),
		launchenv.LocalSizeVariable+"="+strconv.Itoa(size),
		launchenv.RunVariable+"="+job,
		launchenv.JobVariable+"="+job)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if number == 0 {
		cmd.Stdin = os.Stdin
	}
	// A session rather than a mere group: a background group would be stopped for
	// reading the terminal. The killPipe needs the group, so for an instant only the
	// parent-death signal covers the rank, and nothing covers its children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}

	var pipe killPipe
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, startError(number, command[0], err)
	}
	if err := cmd.Start(); err != nil {
		pipe.close()
		return nil, startError(number, command[0], err)
	}
	pipe.attach(cmd.Process.Pid)
	go func() {
		_ = cmd.Wait() // with no pipes to copy, its error only repeats the status
		exits <- exit{rank: number, how: cmd.ProcessState.Sys().(syscall.WaitStatus), seen: time.Now()}
	}()
	return &rank{pid: cmd.Process.Pid, killPipe: pipe}, nil
}

func startError(number int, program string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause // without the program's name once more
	}
	return fmt.Errorf("cannot start %s as rank %d: %w", input.Quote(program), number, err)
}

// signal skips a rank that has ended, whose id may be another process's by now.
func (r *rank) signal(sig syscall.Signal) {
	if !r.ended {
		_ = syscall.Kill(-r.pid, sig) // it may be ending just now
	}
}

func (r *rank) hasGroup() bool { return syscall.Kill(-r.pid, 0) == nil }

// killPipe has the kernel kill a process group when this process closes it, even
// by being killed. A parent-death signal would miss the children of go run or sh -c.
//
// It is a pipe, both ends of which ask for SIGKILL to the group in place of SIGIO.
// Closing either end raises the signal on the other.
type killPipe [2]int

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
