package launch

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// signalBase is what shells add to the number of the signal that killed a program.
	signalBase = 128
	// simultaneous is the span within which the order of two exits means nothing.
	simultaneous = 100 * time.Millisecond
)

// exit is how and when a rank ended.
type exit struct {
	rank int
	how  syscall.WaitStatus
	seen time.Time
}

func (e exit) status() int {
	if e.how.Signaled() {
		return signalBase + int(e.how.Signal())
	}
	return e.how.ExitStatus()
}

// blame picks the failure that caused the others. A dying rank's sockets close
// before its parent is told, so peers that fail because of it may be seen first.
// Those exit with 1 as a rule, and are not killed.
func blame(failures []exit) error {
	if len(failures) == 0 {
		return nil
	}
	killed := func(e exit) bool { return e.status() > signalBase }
	distinctive := func(e exit) bool { return e.status() != 1 && e.seen.Sub(failures[0].seen) < simultaneous }
	for _, suspect := range []func(exit) bool{killed, distinctive} {
		if i := slices.IndexFunc(failures, suspect); i >= 0 {
			return &RankError{failures[i]}
		}
	}
	return &RankError{failures[0]}
}

// RankError is the first failure of a job.
type RankError struct{ exit exit }

func (e *RankError) Error() string {
	if how := e.exit.how; how.Signaled() {
		name := cmp.Or(unix.SignalName(how.Signal()), how.Signal().String())
		return fmt.Sprintf("rank %d was killed by %s", e.exit.rank, name)
	}
	return fmt.Sprintf("rank %d exited with status %d", e.exit.rank, e.exit.status())
}

// ExitStatus returns the rank's exit status, or 128 plus the signal that killed it.
func (e *RankError) ExitStatus() int { return e.exit.status() }
