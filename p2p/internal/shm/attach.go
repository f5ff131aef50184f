package shm

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// attachStep is what one system call copies, so that threads can share a batch. The kernel's
// copy is bound by its core, which also pins each page.
const attachStep = 256 << 10

// attacher gathers copies with one other process, which the kernel makes: cross-memory attach.
// Only its owner changes it, and only while no step is unfinished.
type attacher struct {
	pid    int
	write  bool
	local  []unix.Iovec
	remote []unix.RemoteIovec
	steps  []step

	// The owner takes steps from the front and helpers from the back, since the kernel locks
	// a page table for each page that it pins, and one table spans 2 MiB.
	unclaimed, unfinished, helped atomic.Int64
}

// step is a range of the vectors.
type step struct {
	first, end, bytes int
	err               error
}

func (a *attacher) add(write bool, local device.Span, pid int, address uintptr) {
	a.pid, a.write = pid, write
	for at := 0; at < local.Len(); at += attachStep {
		size := min(attachStep, local.Len()-at)
		if last := len(a.steps) - 1; last < 0 || a.steps[last].bytes+size > attachStep || a.steps[last].end-a.steps[last].first == transport.MaxVector {
			a.steps = append(a.steps, step{first: len(a.local)})
		}
		s := &a.steps[len(a.steps)-1]
		a.local = append(a.local, unix.Iovec{Base: (*byte)(unsafe.Add(local.UnsafePointer(), at)), Len: uint64(size)})
		a.remote = append(a.remote, unix.RemoteIovec{Base: address + uintptr(at), Len: size})
		s.end, s.bytes = len(a.local), s.bytes+size
	}
}

func (a *attacher) run() (err error) {
	if len(a.steps) == 0 {
		return nil
	}
	a.helped.Store(0)
	a.unfinished.Store(int64(len(a.steps)))
	a.unclaimed.Store(int64(len(a.steps)))
	for i := 0; a.claim(); i++ {
		a.copy(&a.steps[i])
	}
	wait.Forever(func() bool { return a.unfinished.Load() == 0 })
	for _, s := range a.steps {
		err = cmp.Or(err, s.err)
	}
	clear(a.local)
	a.local, a.remote, a.steps = a.local[:0], a.remote[:0], a.steps[:0]
	return err
}

func (a *attacher) help() bool {
	claimed := a.claim()
	if claimed {
		a.copy(&a.steps[len(a.steps)-int(a.helped.Add(1))])
	}
	return claimed
}

func (a *attacher) claim() bool {
	for {
		if left := a.unclaimed.Load(); left == 0 || a.unclaimed.CompareAndSwap(left, left-1) {
			return left > 0
		}
	}
}

func (a *attacher) copy(s *step) {
	defer a.unfinished.Add(-1)
	call := unix.ProcessVMReadv
	if a.write {
		call = unix.ProcessVMWritev
	}
	switch n, err := call(a.pid, a.local[s.first:s.end], a.remote[s.first:s.end], 0); {
	case errors.Is(err, unix.ESRCH):
		s.err = errs.New(errs.ErrPeerLost, "the peer's process is gone")
	case err != nil:
		s.err = sys.Error("cross-memory attach", err)
	case n < s.bytes:
		s.err = fmt.Errorf("cross-memory attach copied only %d of %d bytes", n, s.bytes)
	}
}

// canAttach finds out by reading a byte. Yama, seccomp and the peer's own settings all have a say.
func (c *conn) canAttach(m *memory, local device.Span) error {
	switch {
	case m.Address == 0:
		return errors.New(m.NoAddress)
	case !transport.OnCPU(local):
		return errors.New("the local memory is on a device")
	case c.pid == 0:
		return errors.New("the peer is in another PID namespace")
	}
	var probe attacher
	probe.add(false, device.SpanOf(make([]byte, 1)), c.pid, m.Address)
	return probe.run()
}
