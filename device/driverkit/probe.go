package driverkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/binding/trial"
)

// Capabilities gives a device that embeds it the method Supports.
type Capabilities struct {
	support map[driver.Capability]driver.Support
}

// Supports implements [driver.Device].
func (s *Capabilities) Supports(c driver.Capability) driver.Support {
	return cmp.Or(s.support[c], driver.Support{Reason: "the backend does not implement it"})
}

// Probe turns on the capabilities that are offered, have no reason to be off, and pass a trial,
// since drivers advertise things that they then refuse. Each counts as on during its own trial. There are
// trials for host registration, which must come first, stream values, batches, IPC and virtual memory.
// If the device is lost, or a trial cannot be undone, Probe closes the device and returns the error.
func (s *Capabilities) Probe(d driver.Device, off map[driver.Capability]string, offered ...driver.Capability) (_ driver.Device, err error) {
	s.support = map[driver.Capability]driver.Support{}
	for c, reason := range off {
		s.support[c] = driver.Support{Reason: reason}
	}
	for _, c := range offered {
		if off[c] != "" {
			continue
		}
		s.support[c] = driver.Support{Supported: true}
		s.support[c], err = tryAndUndo(d, c)
		if err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

func tryAndUndo(d driver.Device, c driver.Capability) (driver.Support, error) {
	var undo lifetime.Handle
	undo.Init("trial", 0)
	support, lost := trial.Verdict(try(d, c, &undo))
	if err := undo.Close(); err != nil {
		_ = undo.Close() // one more try at leaving nothing; the first failure stands
		return driver.Support{}, err
	}
	return support, lost
}

func try(d driver.Device, c driver.Capability, undo *lifetime.Handle) error {
	switch c {
	case driver.CapHostRegister:
		return with(d, func(registrar driver.HostRegistrar) error {
			_, err := trial.RegisteredPage(registrar, undo)
			return err
		})
	case driver.CapStreamValues:
		return with(d, func(values driver.StreamValues) error {
			return trial.Words(d, undo, func(word driver.Pointer) error { return tryWord(d, values, word, undo) })
		})
	case driver.CapBatchCopy:
		return with(d, func(batcher driver.BatchCopier) error { return tryBatch(d, batcher, undo) })
	case driver.CapIPC:
		return trial.IPC(d, undo)
	case driver.CapVMM:
		return with(d, func(vmm driver.VMM) error { return tryVMM(vmm, undo) })
	default:
		return nil
	}
}

func with[Part any](d driver.Device, use func(Part) error) error {
	part, implemented := d.(Part)
	if !implemented {
		return errs.New(errs.ErrNotSupported, "the backend does not implement it")
	}
	return use(part)
}

// tryWord waits only for a value that it has seen arrive, since such a wait would never end.
func tryWord(d driver.Device, values driver.StreamValues, word driver.Pointer, undo *lifetime.Handle) error {
	const value = 0x1234_5678_9abc_def0
	err := onStream(d, undo, func(s driver.Stream) error { return values.WriteValue(s, word, value) })
	if err != nil {
		return err
	}
	if word.Host != nil && (*atomic.Uint64)(word.Host).Load() != value {
		return errors.New("the CPU does not see the value that a stream wrote")
	}
	return onStream(d, undo, func(s driver.Stream) error { return values.WaitValue(s, word, value) })
}

func tryBatch(d driver.Device, batcher driver.BatchCopier, undo *lifetime.Handle) error {
	dst, dstErr := trial.Scratch(d, undo, driver.DeviceMemory)
	src, srcErr := trial.Scratch(d, undo, driver.PinnedMemory)
	if err := cmp.Or(dstErr, srcErr); err != nil {
		return err
	}
	pieces := []driver.Piece{{Dst: dst, Src: src, Size: 64}, {Dst: dst.Add(64), Src: src, Size: 64}}
	return onStream(d, undo, func(s driver.Stream) error { return batcher.CopyBatch(pieces, s) })
}

// onStream queues work on a new stream and waits for it. If that wait fails, undo waits again.
func onStream(d driver.Device, undo *lifetime.Handle, queue func(driver.Stream) error) error {
	s, err := d.NewStream()
	if err != nil {
		return err
	}
	undo.Defer(func() error { return d.DestroyStream(s) })
	event, err := d.NewEvent(false)
	if err != nil {
		return err
	}
	undo.Defer(func() error { return d.DestroyEvent(event) })
	finish := func() error {
		if err := d.RecordEvent(event, s); err != nil {
			return err
		}
		return wait.Poll(context.Background(), func() (bool, error) { return d.QueryEvent(event) })
	}
	refusal, err := queue(s), finish()
	if err != nil {
		undo.Defer(finish)
	}
	return cmp.Or(err, refusal)
}

func tryVMM(vmm driver.VMM, undo *lifetime.Handle) error {
	size, err := vmm.Granularity()
	if err != nil {
		return err
	}
	memory, err := vmm.CreatePhysical(size)
	if err != nil {
		return err
	}
	return trial.Sharing(vmm, undo, memory, size)
}

// LinuxIsAfter reports whether the kernel is of a later series than that, for what no trial can show safely.
func LinuxIsAfter(major, minor int) bool {
	var host unix.Utsname
	var series [2]int
	_ = unix.Uname(&host) // a kernel that cannot be told counts as old
	_, _ = fmt.Sscanf(unix.ByteSliceToString(host.Release[:]), "%d.%d", &series[0], &series[1])
	return slices.Compare(series[:], []int{major, minor}) > 0
}
