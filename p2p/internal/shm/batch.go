package shm

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// streamedCopy is the size from which a copy would only push useful data out of the cache.
const streamedCopy = 4 << 20

// batch copies by the CPU as it goes, and gathers what takes a system call or a device.
type batch struct {
	// delayed are the latest short copies, whose memory is on its way into the cache.
	delayed [prefetch.Distance]struct{ dst, src []byte }
	added   uint

	onDevice device.Batch

	pid    int
	write  bool
	local  []unix.Iovec
	remote []unix.RemoteIovec
	bytes  int
	err    error
}

// NewBatch implements transport.Direct.
func (*conn) NewBatch() transport.Batch { return new(batch) }

func (b *batch) Add(write bool, local device.Span, remote transport.RemoteMemory, offset int) {
	w := remote.(*remoteMemory)
	if w.pid != 0 {
		b.addAttached(write, local, w.pid, w.address+uintptr(offset))
		return
	}
	dst, src := local, w.span.Slice(offset, local.Len())
	if write {
		dst, src = src, dst
	}
	switch {
	case !transport.OnCPU(local):
		b.onDevice.Add(local.Device(), dst, src)
	case !transport.OnCPU(w.span):
		b.onDevice.Add(w.span.Device(), dst, src)
	case src.Len() <= prefetch.Longest:
		b.delay(transport.Bytes(dst), transport.Bytes(src))
	default:
		simd.Copy(dst.UnsafePointer(), src.UnsafePointer(), src.Len(), src.Len() >= streamedCopy)
	}
}

// delay makes the oldest delayed copy, and puts this one in its place.
func (b *batch) delay(dst, src []byte) {
	prefetch.Bytes(dst)
	prefetch.Bytes(src)
	oldest := &b.delayed[b.added%prefetch.Distance]
	copy(oldest.dst, oldest.src)
	oldest.dst, oldest.src = dst, src
	b.added++
}

func (b *batch) addAttached(write bool, local device.Span, pid int, address uintptr) {
	if len(b.local) == transport.MaxVector {
		b.attach()
	}
	b.pid, b.write = pid, write
	b.bytes += local.Len()
	b.local = append(b.local, unix.Iovec{Base: (*byte)(local.UnsafePointer()), Len: uint64(local.Len())})
	b.remote = append(b.remote, unix.RemoteIovec{Base: address, Len: local.Len()})
}

func (b *batch) attach() {
	if b.err == nil && len(b.local) > 0 {
		call := unix.ProcessVMReadv
		if b.write {
			call = unix.ProcessVMWritev
		}
		switch n, err := call(b.pid, b.local, b.remote, 0); {
		case errors.Is(err, unix.ESRCH):
			b.err = errs.New(errs.ErrPeerLost, "the peer's process is gone")
		case err != nil:
			b.err = sys.Error("cross-memory attach", err)
		case n < b.bytes:
			b.err = fmt.Errorf("cross-memory attach copied only %d of %d bytes", n, b.bytes)
		}
	}
	clear(b.local)
	b.local, b.remote = b.local[:0], b.remote[:0]
	b.bytes = 0
}

func (b *batch) Run() (err error) {
	for range b.delayed {
		b.delay(nil, nil)
	}
	b.attach()
	err, b.err = cmp.Or(b.err, b.onDevice.Run()), nil
	return err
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
	var probe batch
	probe.addAttached(false, device.SpanOf(make([]byte, 1)), c.pid, m.Address)
	return probe.Run()
}
