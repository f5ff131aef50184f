//go:build cgo && (cuda || maca)

package gpuccl

import (
	"errors"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
)

const (
	windowAlignment = 4096
	largePage       = 2 << 20
)

// allocation is the physical memory in which a window lies.
type allocation struct{ base, size uintptr }

// allocationOf fails for a span that cannot become a window.
func (c *comm) allocationOf(span device.Span) (allocation, error) {
	physical, err := c.config.Device.SymPhysAlloc(span)
	if err != nil {
		return allocation{}, fmt.Errorf("a window needs shareable memory, as from MemAlloc: %w", err)
	}
	offset := physical.Offset()
	whole := allocation{span.UnsafeAddress() - uintptr(offset), uintptr(physical.Len())}
	switch parts := c.shared[PartWindows]; {
	case offset%windowAlignment != 0:
		err = errs.New(errs.ErrInvalidArgument, "a window must begin at a multiple of %d bytes in its allocation, not at %d", windowAlignment, offset)
	case (whole.base|whole.size)%largePage != 0 && !parts.Supported:
		err = errs.New(errs.ErrInvalidArgument, "a window in an allocation that is not whole pages of %s %s", format.Size(largePage), parts.Reason)
	default:
		err = c.checkUnwindowed(span)
	}
	return whole, errors.Join(err, physical.Close())
}

func (c *comm) checkUnwindowed(span device.Span) error {
	parts := c.shared[PartWindows]
	if parts.Supported {
		return nil
	}
	for _, value := range c.windowed.Range {
		if whole := value.(allocation); span.UnsafeAddress()-whole.base < whole.size {
			return errs.New(errs.ErrNotSupported, "registering more of an allocation that has a window %s", parts.Reason)
		}
	}
	return nil
}
