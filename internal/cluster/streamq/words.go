package streamq

import (
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// A word has a cache line to itself, since the host and the device write different ones.
const (
	wordSize   = 8
	wordStride = 64
)

// Words is pinned memory for the words of a device's queues. It is allocated at set-up, since
// an allocation may wait for a stream that stands at a gate. mu is a leaf lock.
type Words struct {
	device *device.Device
	buffer *device.Buffer // nil if the device's streams use no words

	mu   sync.Mutex
	used int
}

// NewWords makes room for that many words. A [Queue] takes two.
func NewWords(dev *device.Device, count int) (w *Words, err error) {
	w = &Words{device: dev}
	if dev.Info().HostAccessible || !dev.Supports(device.CapStreamValues).Supported {
		return w, nil
	}
	w.buffer, err = dev.Alloc(device.PinnedMemory, count*wordStride)
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Close follows the last use of the words.
func (w *Words) Close() error {
	if w.buffer == nil {
		return nil
	}
	return w.buffer.Close()
}

// word is a counter that both the host and a stream can reach.
type word struct{ span device.Span }

func (w *Words) take(words ...*word) error {
	if w.buffer == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if (w.used+len(words))*wordStride > w.buffer.Span().Len() {
		return errs.New(errs.ErrBusy, "too many streams have work pending; wait for one")
	}
	for _, taken := range words {
		taken.span = w.buffer.Span().Slice(w.used*wordStride, wordSize)
		taken.store(0)
		w.used++
	}
	return nil
}

func (w word) exists() bool { return w.span.Len() > 0 }

func (w word) load() uint64 {
	defer wait.Synchronize()
	return (*atomic.Uint64)(w.span.UnsafePointer()).Load()
}

func (w word) store(value uint64) {
	wait.Synchronize()
	(*atomic.Uint64)(w.span.UnsafePointer()).Store(value)
}
