package lifeline

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
)

// pollInterval keeps many waits from each asking the kernel the same thing.
const pollInterval = 2 * time.Millisecond

// pipes is the [Detector] of one machine. Each rank holds the only writing end of a
// pipe whose reading end all ranks have. POLLHUP means that it is gone; a byte, which
// nobody reads, that it has left on purpose. mu guards all fields, and no other lock is taken under it.
type pipes struct {
	mu     sync.Mutex
	own    *os.File
	left   bool
	files  []*os.File
	states []unix.PollFd
	polled time.Time
}

// NewPipes takes over the writing end of this rank's pipe, and every rank's reading end, by rank.
func NewPipes(own *os.File, files []*os.File) Detector {
	p := &pipes{own: own, files: files}
	for _, file := range files {
		p.states = append(p.states, unix.PollFd{Fd: int32(file.Fd()), Events: unix.POLLIN})
	}
	return p
}

func (p *pipes) Leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.own != nil && !p.left {
		p.left = true
		_, _ = p.own.Write([]byte{0}) // fails only if nobody is watching
	}
}

func (p *pipes) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	sys.CloseFiles(append(p.files, p.own)...)
	p.own = nil
	p.files, p.states = nil, nil
}

func (p *pipes) Refresh(int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.polled = time.Time{}
}

func (p *pipes) Status(rank int) Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.states == nil {
		return Status{}
	}
	if time.Since(p.polled) >= pollInterval {
		_ = sys.Retry(func() error { _, err := unix.Poll(p.states, 0); return err }) // the next poll tries again
		p.polled = time.Now()
	}
	events := p.states[rank].Revents
	return Status{Gone: events&unix.POLLHUP != 0, Left: events&unix.POLLIN != 0}
}
