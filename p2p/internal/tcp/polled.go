package tcp

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/p2p/internal/transport"
)

const (
	// Polls that are at most maxGap apart are one burst.
	maxGap = 50 * time.Microsecond
	// lease is how long a mark may stay raised after a poll. A burst must have lasted as long,
	// so the delay of a frame that follows it is never more than the burst's own time.
	lease = time.Millisecond
)

// polledStream is the express lane. A reader that spins on the bulk lane would only take the
// core from its sender.
//
// While it is polled, the socket's low-water mark is raised. Reads that do not block ignore that, but a
// small frame then wakes no thread, which would cost its sender more than the write does. mu is a leaf.
type polledStream struct {
	*plainStream

	mu            sync.Mutex
	polling       transport.Polling
	raised, armed bool
	began, last   time.Duration // of the burst
	timer         *time.Timer
}

var epoch = time.Now()

// SetPolling leaves the mark alone within a long burst, since changing it takes a tenth of a round trip.
func (p *polledStream) SetPolling(polling transport.Polling) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Since(epoch)
	if polling == transport.Polled && now-p.last > maxGap || polling == transport.Unpolled {
		p.began = now
	}
	p.polling, p.last = polling, now
	leased := polling == transport.Resting && now-p.began > lease
	p.setMark(polling == transport.Polled || leased && p.raised)
	switch {
	case !leased || p.armed:
		return
	case p.timer == nil:
		p.timer = time.AfterFunc(lease, p.endLease)
	default:
		p.timer.Reset(lease)
	}
	p.armed = true
}

func (p *polledStream) endLease() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.armed = false
	p.setMark(p.polling == transport.Polled && p.raised)
}

func (p *polledStream) setMark(raised bool) {
	if raised == p.raised {
		return
	}
	mark := lowerMark
	if p.raised = raised; raised {
		mark = raiseMark
	}
	_ = p.control.Control(mark) // fails only if the socket is closed
}

func raiseMark(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 16<<10)
}

func lowerMark(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) }

// canPoll needs Linux 4.18, from which lowering the mark announces the data that it hid.
var canPoll = sync.OnceValue(func() bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name) // without a version, the answer is no
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major*100+minor >= 418
})
