package device

import (
	"math"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// WriteValue queues a store of value to word, an aligned span of 8 bytes that the
// device can reach. Whoever sees the value also sees the stream's earlier work.
func (s *Stream) WriteValue(word Span, value uint64) error {
	if word.isMulticast() {
		return s.device.wrap("WriteValue", errCopyOnly)
	}
	return s.device.wrap("WriteValue", s.enqueue(func(work uint64) error {
		return s.onWord(work, word, value, func(at driver.Pointer) error { return s.device.values.WriteValue(s.handle, at, value) })
	}))
}

// WaitValue blocks the stream until word is at least value. The comparison is
// cyclic: the signed difference must not be negative. A device with UnsignedWaits in its
// [Info] takes only words and values below 2⁶³, where that is a plain comparison.
// With [CapRemoteWriteFlush], later work sees the RDMA writes that reached the device before the word changed.
func (s *Stream) WaitValue(word Span, value uint64) error {
	if word.isMulticast() {
		return s.device.wrap("WaitValue", errWriteOnly)
	}
	return s.device.wrap("WaitValue", s.enqueueWait(func(work uint64) error {
		return s.onWord(work, word, value, func(at driver.Pointer) error { return s.device.values.WaitValue(s.handle, at, value) })
	}))
}

func (s *Stream) onWord(work uint64, word Span, value uint64, call func(driver.Pointer) error) error {
	if err := s.device.require(CapStreamValues); err != nil {
		return err
	}
	switch info := &s.device.info; {
	case info.UnsignedWaits && value > math.MaxInt64:
		return errs.New(errs.ErrNotSupported, "the device's waits do not wrap around, so a stream value must be below 2^63, unlike %#x", value)
	case info.UncapturedValues && s.capture != nil:
		return cannotCapture("this driver runs stream values at once")
	}
	p, err := s.admit(work, &word)
	switch {
	case err != nil:
		return err
	case word.size != 8:
		return invalid("a stream value is 8 bytes, not %d", word.size)
	case p.Device == 0:
		return invalid("the device cannot reach the word; register its memory first")
	case p.Device%8 != 0:
		return invalid("the word at %#x is not aligned to 8 bytes", p.Device)
	case word.Kind() == ManagedMemory:
		return invalid("a stream value cannot lie in managed memory")
	}
	return call(p)
}
