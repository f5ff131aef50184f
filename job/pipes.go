package job

import (
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
)

// lookInterval keeps many waits from each asking the kernel the same thing.
const lookInterval = 2 * time.Millisecond

// pipes are the lifelines of one machine. Each rank holds the only writing end of a
// pipe whose reading end all ranks have. A hang-up means gone; a byte, which nobody
// reads, means on purpose.
type pipes struct {
	mu     sync.Mutex
	own    *os.File
	left   bool
	files  []*os.File
	states []unix.PollFd
	looked time.Time
}

func (g *Group) sharePipes(ctx context.Context) error {
	watched, own, err := os.Pipe()
	defer sys.CloseFiles(watched)
	parcels, err := g.shareLifeline(ctx, Parcel{File: watched}, sys.Error("pipe", err))
	if err != nil {
		sys.CloseFiles(own)
		return err
	}
	p := &pipes{own: own}
	for _, parcel := range parcels {
		p.files, p.states = append(p.files, parcel.File), append(p.states, unix.PollFd{Fd: int32(parcel.File.Fd()), Events: unix.POLLIN})
	}
	g.lifelines = p
	return nil
}

func (p *pipes) sayGoodbye() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.own != nil && !p.left {
		p.left = true
		_, _ = p.own.Write([]byte{0}) // fails only if nobody is watching
	}
}

func (p *pipes) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	sys.CloseFiles(append(p.files, p.own)...)
	p.own, p.files, p.states = nil, nil, nil
}

func (p *pipes) catchUp(int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.looked = time.Time{}
}

func (p *pipes) fate(rank int) fate {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.states == nil {
		return fate{}
	}
	if time.Since(p.looked) >= lookInterval {
		_ = sys.Retry(func() error { _, err := unix.Poll(p.states, 0); return err }) // the next look tries again
		p.looked = time.Now()
	}
	events := p.states[rank].Revents
	return fate{gone: events&unix.POLLHUP != 0, goodbye: events&unix.POLLIN != 0}
}
