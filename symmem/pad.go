package symmem

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// cacheLinePair is two cache lines, which CPUs fetch in pairs.
const cacheLinePair = 128

// pad is the host memory that all ranks share: a head, a member for each rank, and
// the signals by receiver, sender and channel. Between machines each rank has its own; see [network].
type pad struct {
	buffer *device.Buffer
	base   unsafe.Pointer
	// ranks and channels give the layout. After the user's last channel come the barrier's and the captured barrier's.
	ranks, channels int

	first   remoteerr.First
	network *network // nil on one machine
}

type head struct {
	failedBy atomic.Uint32 // 1 + the rank whose report counts, or 0
	_        [cacheLinePair - 4]byte
}

type member struct {
	left     atomic.Uint32
	sleepers wait.Sleepers // on the signals to this rank
	_        [cacheLinePair - 8]byte
	report   remoteerr.Report
}

func (p *pad) head() *head { return (*head)(p.base) }

func (p *pad) memberOffset(rank int) int { return cacheLinePair + rank*int(unsafe.Sizeof(member{})) }

func (p *pad) member(rank int) *member { return (*member)(unsafe.Add(p.base, p.memberOffset(rank))) }

func (p *pad) signalOffset(receiver, sender, channel int) int {
	return p.memberOffset(p.ranks) + (receiver*p.ranks+sender)*sys.RoundUp(8*(p.channels+2), cacheLinePair) + 8*channel
}

func (p *pad) signal(receiver, sender, channel int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Add(p.base, p.signalOffset(receiver, sender, channel)))
}

func (p *pad) size() int { return sys.RoundUp(p.signalOffset(p.ranks, 0, 0), os.Getpagesize()) }

// open maps the pad as a buffer of the device, which frees it after its registration.
func (p *pad) open(dev *device.Device, file *os.File) error {
	mapped, err := sys.MapMemory(file, p.size())
	if err != nil {
		return err
	}
	unmap := func() error { return sys.Error("munmap", unix.Munmap(mapped)) }
	p.base = unsafe.Pointer(&mapped[0])
	p.buffer, err = dev.WrapPointer(device.HostMemory, uintptr(p.base), len(mapped))
	if err != nil {
		return errors.Join(err, unmap())
	}
	p.buffer.OnRelease(unmap)
	return nil
}

// fail publishes the cause to all ranks, unless one has published another.
func (p *pad) fail(rank int, cause error) {
	if p.network != nil {
		if p.buffer.Span().Err() == nil {
			p.network.fail(cause)
		}
		return
	}
	if p.buffer.Span().Hold() != nil {
		return
	}
	defer p.buffer.Span().Release()
	p.first.Publish(&p.head().failedBy, &p.member(rank).report, rank, p.ranks, cause)
}

// failure returns what was published, or nil. It is safe on a closed pad.
func (p *pad) failure() error {
	if p.network != nil {
		return p.network.board.Err()
	}
	if p.first.Err() == nil && p.buffer.Span().Hold() == nil {
		if by := int(p.head().failedBy.Load()); by != 0 {
			p.first.Adopt(&p.member((by - 1) % p.ranks).report)
		}
		p.buffer.Span().Release()
	}
	return p.first.Err()
}

// failureWhileHeld is failure for a caller that keeps the pad in place, and spares it a hold.
func (p *pad) failureWhileHeld() error {
	if p.head().failedBy.Load() == 0 && p.network == nil {
		return nil
	}
	return p.failure()
}

// allInformed reports, after a failure, whether every rank knows of it.
func (p *pad) allInformed() bool { return p.network == nil || p.network.allInformed() }

// leave tells the other ranks that this one signals and writes no more.
func (p *pad) leave(rank int) {
	if p.member(rank).left.Swap(1) == 0 && p.network != nil {
		p.network.view.Post(leftNote, []byte{1})
	}
}
