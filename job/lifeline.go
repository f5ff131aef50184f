package job

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/life"
	"github.com/halyard/halyard/internal/prose"
	"github.com/halyard/halyard/internal/sys"
)

var (
	errDied = errs.New(errs.ErrPeerLost, "died, or ended without closing")
	errLeft = errs.New(errs.ErrPeerLost, "has left the group")
)

// lookInterval keeps many waits from each asking the kernel the same thing.
const lookInterval = 2 * time.Millisecond

// lifelines show which ranks are gone, without help from rank 0, which may be one
// of them. Each rank holds the only writing end of a pipe whose reading end all
// ranks have. A hang-up means gone; a byte, which nobody reads, means on purpose.
type lifelines struct {
	jobRanks []int // nil in the job itself

	mu     sync.Mutex
	own    *os.File
	left   bool
	files  []*os.File
	states []unix.PollFd
	looked time.Time
}

// open returns the end for the others to watch.
func (l *lifelines) open() (watched *os.File, err error) {
	watched, l.own, err = os.Pipe()
	return watched, sys.Error("pipe", err)
}

func (l *lifelines) watch(files []*os.File) {
	l.files = files
	for _, file := range files {
		l.states = append(l.states, unix.PollFd{Fd: int32(file.Fd()), Events: unix.POLLIN})
	}
}

func (l *lifelines) sayGoodbye() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.own != nil && !l.left {
		l.left = true
		_, _ = l.own.Write([]byte{0}) // fails only if nobody is watching
	}
}

func (l *lifelines) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	sys.CloseFiles(append(l.files, l.own)...)
	l.own, l.files, l.states = nil, nil, nil
	return nil
}

// look refreshes the states if they are older than maxAge.
func (l *lifelines) look(maxAge time.Duration) {
	if time.Since(l.looked) >= maxAge {
		_ = sys.Retry(func() error { _, err := unix.Poll(l.states, 0); return err }) // the next look tries again
		l.looked = time.Now()
	}
}

func (l *lifelines) hungUp(rank int) bool { return l.states[rank].Revents&unix.POLLHUP != 0 }

func (l *lifelines) saidGoodbye(rank int) bool {
	return rank < len(l.states) && l.states[rank].Revents&unix.POLLIN != 0
}

// lost returns nil while the rank is there.
func (l *lifelines) lost(rank int) error {
	l.mu.Lock()
	l.look(lookInterval)
	gone := rank < len(l.states) && l.hungUp(rank)
	l.mu.Unlock()
	if !gone {
		return nil
	}
	return l.explain(rank)
}

// explain words the loss of a rank. Ranks often go because another died, so a
// death is named in place of a departure, and every death is named.
func (l *lifelines) explain(rank int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.look(0)
	var dead []int
	for other := range l.states {
		if other != rank && l.hungUp(other) && !l.saidGoodbye(other) {
			dead = append(dead, other)
		}
	}
	if l.saidGoodbye(rank) {
		if dead == nil {
			return l.blame(rank, errLeft)
		}
		rank, dead = dead[0], dead[1:]
	}
	if len(dead) == 0 {
		return l.blame(rank, errDied)
	}
	return l.blame(rank, fmt.Errorf("%w; so did %s", errDied, prose.Ranks(dead)))
}

// blame adds the number that operators know the rank by, since the error may travel
// beyond its group.
func (l *lifelines) blame(rank int, err error) error {
	if jobRank := l.jobRank(rank); jobRank != rank {
		err = fmt.Errorf("%w (it is rank %d of the job)", err, jobRank)
	}
	return &errs.RankError{Rank: rank, Err: err}
}

func (l *lifelines) jobRank(rank int) int {
	if l.jobRanks == nil {
		return rank
	}
	return l.jobRanks[rank]
}

// anyLost says why the group can no longer count on all its ranks.
func (g *Group) anyLost() error {
	err := g.life.Err()
	for rank := 0; rank < g.size && err == nil; rank++ {
		err = g.lifelines.lost(rank)
	}
	return err
}

// Watch tells which ranks of a group are gone. It is for waits outside the group's
// own calls, and stays valid when the group is closed.
type Watch struct {
	life  life.Handle
	group *Group
}

// Watch begins to watch the group's ranks.
func (g *Group) Watch() (*Watch, error) {
	w := &Watch{group: g}
	if err := g.life.Adopt(&w.life, "watch"); err != nil {
		return nil, errs.Wrap("Watch", "", err)
	}
	return w, nil
}

// Lost returns nil while the rank is there, and an error of class
// [errs.ErrPeerLost] within milliseconds of its death or leaving. It does not block.
func (w *Watch) Lost(rank int) error {
	if err := errors.Join(w.life.Err(), w.group.checkRank(rank)); err != nil {
		return errs.Wrap("Lost", "", err)
	}
	return w.group.lifelines.lost(rank)
}

// Close ends the watch.
func (w *Watch) Close() error { return errs.Wrap("Close", "", w.life.Close()) }
