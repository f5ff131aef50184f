package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/launchenv"
)

const (
	restartsVariable = "HALYARD_RESTARTS"
	threadsVariable  = "OMP_NUM_THREADS"
)

// rank is a process, and the process group that it leads.
type rank struct {
	pid   int
	joins bool // it is a replacement
	ended bool
	// release kills the group and ends the copying of its output. Any goroutine may call it, and again.
	release func()
}

func (s *supervisor) environment(slot int, joins bool) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, launchenv.JoinVariable+"=") })
	if joins {
		env = append(env, launchenv.JoinVariable+"=1")
	}
	if s.Bind && os.Getenv(threadsVariable) == "" {
		env = append(env, threadsVariable+"="+strconv.Itoa(s.shares[slot].cores))
	}
	return append(env,
		launchenv.RankVariable+"="+strconv.Itoa(slot),
		launchenv.SizeVariable+"="+strconv.Itoa(s.Size),
		launchenv.LocalSizeVariable+"="+strconv.Itoa(s.Size),
		launchenv.RunVariable+"="+s.job,
		launchenv.JobVariable+"="+s.job,
		restartsVariable+"="+strconv.Itoa(s.restarts))
}

func (s *supervisor) startRank(slot int, joins bool) (*rank, error) {
	streams, err := s.output.capture(slot, s.restarts)
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w", slot, err)
	}
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Env = s.environment(slot, joins)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if streams != nil {
		cmd.Stdout, cmd.Stderr = streams[0].pipe, streams[1].pipe
		defer sys.CloseFiles(streams[0].pipe, streams[1].pipe)
	}
	if slot == 0 {
		cmd.Stdin = os.Stdin
	}
	// A session rather than a mere group: a background group would be stopped for
	// reading the terminal. The killPipe needs the group, so for an instant only the
	// parent-death signal covers the rank, and nothing covers its children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}

	var pipe killPipe
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, startError(slot, s.command[0], err)
	}
	if err := s.start(cmd, slot); err != nil {
		pipe.close()
		return nil, startError(slot, s.command[0], err)
	}
	pipe.attach(cmd.Process.Pid)
	s.running++
	go func() {
		_ = cmd.Wait() // with no pipes to copy, its error only repeats the status
		s.exits <- exit{rank: slot, how: cmd.ProcessState.Sys().(syscall.WaitStatus), seen: time.Now()}
	}()
	return &rank{pid: cmd.Process.Pid, joins: joins, release: sync.OnceFunc(func() {
		pipe.close()
		for _, stream := range streams {
			stream.finish()
		}
	})}, nil
}

func startError(number int, program string, err error) error {
	if errors.As(err, new(*exec.Error)) || errors.As(err, new(*os.PathError)) {
		err = errors.Unwrap(err) // without the program's name once more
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

// suspendedGroups returns the process groups in which a signal has stopped some process.
// Waiting for the rank would not tell of a program under sh -c or go run.
func suspendedGroups() map[int]bool {
	groups := map[int]bool{}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is well formed
	for _, path := range paths {
		stat, _ := os.ReadFile(path) // the process may have ended
		var parent, group int
		if _, err := fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " T %d %d", &parent, &group); err == nil {
			groups[group] = true
		}
	}
	return groups
}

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
