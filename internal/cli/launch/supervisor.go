package launch

import (
	"cmp"
	"crypto/rand"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/halyard/halyard/internal/cluster/launchenv"
)

const (
	// replaceDelay lets failures that bring down the whole job be seen first. Replacements
	// would only use up its restarts.
	replaceDelay = 250 * time.Millisecond
	// Ranks that stay suspended for suspendedChecks after the others have ended are killed.
	// Checks are counted, so that time for which the launcher was suspended too is left out.
	checkInterval   = 500 * time.Millisecond
	suspendedChecks = 6
)

// supervisor runs one job, which has one name. Only one goroutine uses it.
type supervisor struct {
	*launcher
	job       string
	ranks     []*rank // by slot: the latest process of each
	exits     chan exit
	running   int
	succeeded int
	// failures are in the order seen. They leave out those that the supervisor brought about
	// to stop a job that had failed, and those that the job survived for long.
	failures []exit
	failed   bool
	stopping bool
	vacant   []int // slots that await a replacement
	checks   int   // in a row that found all ranks suspended
	// firstFailure is set while the job goes on without a rank, and replaced counts the replacements.
	firstFailure *exit
	replaced     int

	terminate, kill, replace, check <-chan time.Time
}

func newSupervisor(l *launcher) *supervisor {
	return &supervisor{launcher: l, job: rand.Text(), exits: make(chan exit, l.Size)}
}

// run returns a [*RankError] if the job has failed, and any other error if it could not start.
func (s *supervisor) run() error {
	defer s.releaseRanks()
	for slot := range s.Size {
		r, err := s.startRank(slot, false)
		if err != nil {
			s.stopping = true
			s.signal(syscall.SIGKILL)
			s.supervise()
			return err
		}
		s.ranks = append(s.ranks, r)
	}
	s.supervise()
	if !s.failed {
		return nil
	}
	return blame(s.failures)
}

// supervise returns when every rank has ended.
func (s *supervisor) supervise() {
	for s.running > 0 {
		select {
		case e := <-s.exits:
			s.rankEnded(e)
		case <-s.replace:
			s.checkForming()
			s.replaceRanks()
		case <-s.check:
			s.checkSuspended()
		case <-s.terminate:
			s.stop(syscall.SIGTERM)
		case <-s.kill:
			s.stop(syscall.SIGKILL)
		case received := <-s.signals:
			s.passOn(received.(syscall.Signal))
		}
	}
}

func (s *supervisor) rankEnded(e exit) {
	s.running--
	s.ranks[e.rank].ended = true
	s.checks, s.check = 0, time.After(checkInterval)
	switch {
	case e.status() == 0:
		s.succeeded++
	case s.stopping:
	case s.failed:
		s.failures = append(s.failures, e)
	default:
		s.rankFailed(e)
	}
}

func (s *supervisor) rankFailed(e exit) {
	survived := func(earlier exit) bool { return s.interrupted || e.seen.Sub(earlier.seen) > grace }
	s.failures = append(slices.DeleteFunc(s.failures, survived), e)
	left := s.running + s.succeeded
	s.failed = s.MinSize == 0 || left < s.MinSize || s.interrupted
	if s.failed {
		if !s.interrupted {
			s.terminate = time.After(grace)
		}
		return
	}
	s.output.note("%v; %d of %d are left (--min-np %d)", &RankError{e}, left, s.Size, s.MinSize)
	time.AfterFunc(grace, s.ranks[e.rank].release) // its children may hold what a replacement needs
	s.firstFailure = cmp.Or(s.firstFailure, &e)
	s.vacant = append(s.vacant, e.rank)
	s.replace = time.After(replaceDelay)
}

// checkForming fails a job that has lost a rank before it has formed, since the others would
// wait for that rank. They may be long in coming to Init, so the check is repeated.
func (s *supervisor) checkForming() {
	switch {
	case s.failed:
	case launchenv.IsForming(s.job, s.Size):
		s.failed, s.failures = true, []exit{*s.firstFailure}
		s.restarts -= s.replaced // they had no job to join
		s.stop(syscall.SIGTERM)
	default:
		s.replace = time.After(checkInterval)
	}
}

// replaceRanks starts nothing if only replacements outlast a rank that has succeeded. The
// job is over then, and one that came too late for it must not be followed by another.
func (s *supervisor) replaceRanks() {
	over := s.succeeded > 0 && !slices.ContainsFunc(s.ranks, func(r *rank) bool { return !r.ended && !r.joins })
	for _, slot := range s.vacant {
		if s.failed || over || !s.mayRestart() {
			break
		}
		s.restarts++
		s.replaced++
		r, err := s.startRank(slot, true)
		if err != nil {
			s.output.note("%v; the job goes on without a replacement", err)
			continue
		}
		s.ranks[slot].release()
		s.ranks[slot] = r
		s.output.note("started a replacement in slot %d (restart %d of %d)", slot, s.restarts, s.MaxRestarts)
	}
	s.vacant = nil
}

// checkSuspended kills the ranks that the others have left behind, if all of them are suspended.
func (s *supervisor) checkSuspended() {
	suspended := suspendedGroups()
	if s.failed || slices.ContainsFunc(s.ranks, func(r *rank) bool { return !r.ended && !suspended[r.pid] }) {
		return
	}
	s.checks++
	if s.checks < suspendedChecks {
		s.check = time.After(checkInterval)
		return
	}
	s.output.note("killing the ranks that are suspended, since all others have ended")
	s.signal(syscall.SIGKILL)
}

func (s *supervisor) passOn(sig syscall.Signal) {
	switch sig {
	case syscall.SIGTSTP:
		// The kernel discards SIGTSTP for a group that no shell could continue, as the ranks' are.
		s.signal(syscall.SIGSTOP)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // a process may always signal itself
	case syscall.SIGCONT:
		s.signal(sig)
	default:
		s.interrupted = true
		s.stop(sig)
	}
}

func (s *supervisor) stop(sig syscall.Signal) {
	s.signal(sig)
	s.stopping = s.stopping || s.failed
	s.terminate = nil
	if s.kill == nil {
		s.kill = time.After(killDelay)
	}
}

func (s *supervisor) signal(sig syscall.Signal) {
	for _, r := range s.ranks {
		r.signal(sig)
	}
}

// releaseRanks kills what the ranks have left behind, unless it ends by itself soon.
func (s *supervisor) releaseRanks() {
	deadline := time.Now().Add(grace)
	for _, r := range s.ranks {
		for r.hasGroup() && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
		r.release()
	}
	for len(s.signals) > 0 { // one that came meanwhile must prevent a restart
		s.passOn((<-s.signals).(syscall.Signal))
	}
}
