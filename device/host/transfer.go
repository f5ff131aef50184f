package host

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/base/wait"
)

// streamedCopy is the size from which a copy would only push useful data out of the cache.
const streamedCopy = 8 << 20

func cpuSide(p driver.Pointer) unsafe.Pointer {
	if p.Host != nil {
		return p.Host
	}
	return pointer(p.Device)
}

func (c *cpu) Copy(dst, src driver.Pointer, size int, on driver.Stream) error {
	if on == driver.NoStream {
		copyBytes(cpuSide(dst), cpuSide(src), size)
		return nil
	}
	c.streams.get(on).push(task{dst: cpuSide(dst), src: cpuSide(src), size: size, run: func(_ *stream, t *task) {
		copyBytes(t.dst, t.src, t.size)
	}})
	return nil
}

func copyBytes(dst, src unsafe.Pointer, size int) { simd.Copy(dst, src, size, size >= streamedCopy) }

func (c *cpu) Fill(dst driver.Pointer, value byte, size int, on driver.Stream) error {
	if on == driver.NoStream {
		simd.Fill(cpuSide(dst), value, size)
		return nil
	}
	c.streams.get(on).push(task{dst: cpuSide(dst), size: size, value: uint64(value), run: func(_ *stream, t *task) {
		simd.Fill(t.dst, byte(t.value), t.size)
	}})
	return nil
}

func (c *cpu) WriteValue(on driver.Stream, at driver.Pointer, value uint64) error {
	c.streams.get(on).push(task{dst: cpuSide(at), value: value, run: func(_ *stream, t *task) {
		word := (*atomic.Uint64)(t.dst)
		word.Store(t.value)
		wait.Wake(word)
	}})
	return nil
}

func (c *cpu) WaitValue(on driver.Stream, at driver.Pointer, value uint64) error {
	c.streams.get(on).push(task{src: cpuSide(at), value: value, run: func(s *stream, t *task) {
		word := (*atomic.Uint64)(t.src)
		s.await(func() bool { return wait.Reached(word.Load(), t.value) },
			func(interval time.Duration) { wait.SleepOnSignal(word, t.value, interval) })
	}})
	return nil
}
