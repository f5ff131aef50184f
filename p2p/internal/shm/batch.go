package shm

import (
	"cmp"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/base/simd/prefetch"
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
	attached attacher
}

// NewBatch implements transport.Direct.
func (*conn) NewBatch() transport.Batch { return new(batch) }

func (b *batch) Add(write bool, local device.Span, remote transport.RemoteMemory, offset int) {
	w := remote.(*remoteMemory)
	if w.pid != 0 {
		b.attached.add(write, local, w.pid, w.address+uintptr(offset))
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

func (b *batch) Run() error {
	for range b.delayed {
		b.delay(nil, nil)
	}
	return cmp.Or(b.attached.run(), b.onDevice.Run())
}

func (b *batch) Help() bool { return b.attached.help() }
