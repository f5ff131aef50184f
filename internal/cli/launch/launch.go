// Package launch starts the ranks of a job on this machine, and waits for them all to end.
package launch

import (
	"crypto/rand"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

const (
	// grace is how long ranks get to report a peer's failure before SIGTERM, and how
	// long the processes that ranks leave behind get to finish.
	grace = time.Second
	// killDelay is the time from the first signal that asks ranks to end to SIGKILL.
	killDelay = 5 * time.Second
)

// Run starts size ranks of the command and waits for them. They share this process's
// standard output and error; rank 0 also has its input. If one fails, Run stops the
// rest and returns a [*RankError]. It passes on the signals that end or suspend a job.
//
// Neither a rank nor its process group outlives the call, or this process.
func Run(size int, command []string) error {
	// The kernel sends a parent-death signal when the starting thread ends, not its process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	s := supervisor{exits: make(chan exit, size), signals: make(chan os.Signal, 8)}
	signal.Notify(s.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGTSTP, syscall.SIGCONT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(s.signals, syscall.SIGHUP)
	}
	defer signal.Stop(s.signals)
	defer s.killLeftovers()

	name := rand.Text()
	for number := range size {
		r, err := startRank(command, number, size, name, s.exits)
		if err != nil {
			s.signal(syscall.SIGKILL)
			s.supervise()
			return err
		}
		s.ranks = append(s.ranks, r)
	}
	return blame(s.supervise())
}

type supervisor struct {
	ranks   []*rank
	exits   chan exit
	signals chan os.Signal
}

// supervise returns when every rank has ended, with the failures in the order seen.
// It leaves out those that it brought about itself to stop a job that had failed.
func (s *supervisor) supervise() (failures []exit) {
	var terminate, kill <-chan time.Time
	stopping := false
	stop := func(sig syscall.Signal) {
		s.signal(sig)
		stopping = stopping || len(failures) > 0
		terminate = nil
		if kill == nil {
			kill = time.After(killDelay)
		}
	}
	for running := len(s.ranks); running > 0; {
		select {
		case e := <-s.exits:
			running--
			s.ranks[e.rank].ended = true
			if e.status() == 0 || stopping {
				continue
			}
			failures = append(failures, e)
			if len(failures) == 1 && kill == nil {
				terminate = time.After(grace)
			}
		case <-terminate:
			stop(syscall.SIGTERM)
		case <-kill:
			stop(syscall.SIGKILL)
		case received := <-s.signals:
			switch sig := received.(syscall.Signal); sig {
			case syscall.SIGTSTP:
				// The kernel discards SIGTSTP for a group that no shell could continue, as the ranks' are.
				s.signal(syscall.SIGSTOP)
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // a process may always signal itself
			case syscall.SIGCONT:
				s.signal(sig)
			default:
				stop(sig)
			}
		}
	}
	return failures
}

func (s *supervisor) signal(sig syscall.Signal) {
	for _, r := range s.ranks {
		r.signal(sig)
	}
}

// killLeftovers kills what the ranks have left behind, unless it ends by itself soon.
func (s *supervisor) killLeftovers() {
	deadline := time.Now().Add(grace)
	for _, r := range s.ranks {
		for r.hasGroup() && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
		r.killPipe.close()
	}
}
