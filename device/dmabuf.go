package device

import (
	"os"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
)

// DMABuf is memory exported as a Linux DMA-buf, for a NIC or another device. It
// keeps the exported buffer in place until it is closed.
type DMABuf struct {
	life           lifetime.Handle
	device         *Device
	file           *os.File
	offset, length int
}

// HandleForAddressRange exports exactly the span, whose address and length must be
// multiples of the page size. Managed and merely registered memory cannot be exported.
func (d *Device) HandleForAddressRange(span Span) (*DMABuf, error) {
	return d.exportRange("HandleForAddressRange", span, true)
}

// ExportDMABuf exports the pages that hold any span. [DMABuf.Offset] says where the
// span begins; whoever has the descriptor can reach the rest of those pages too.
func (d *Device) ExportDMABuf(span Span) (*DMABuf, error) {
	return d.exportRange("ExportDMABuf", span, false)
}

func (d *Device) exportRange(op string, span Span, exact bool) (*DMABuf, error) {
	b := &DMABuf{device: d, length: span.size}
	err := d.build(&d.life, &b.life, "DMA-buf", func() error {
		if err := d.holdForExport(span, CapDMABuf); err != nil {
			return err
		}
		defer span.Release()
		if kind := span.Kind(); kind == ManagedMemory || kind == HostMemory || span.owner.registered {
			return invalid("only device, shareable and pinned memory that the device allocated can be exported")
		}
		page := d.exporter.PageSize()
		lead := int(span.at.Device % driver.Address(page))
		size := sys.RoundUp(lead+span.size, page)
		if exact && size != span.size {
			return invalid("%d bytes at %#x are not whole pages of %d; ExportDMABuf takes any span", span.size, span.at.Device, page)
		}
		if err := b.life.Keep(&span.owner.life); err != nil {
			return err
		}
		file, offset, err := d.exporter.ExportRange(span.at.Device-driver.Address(lead), size)
		if err == nil {
			b.file, b.offset = file, offset+lead
			b.life.Defer(func() error { sys.CloseFiles(file); return nil })
		}
		return err
	})
	return made(d, op, b, err)
}

// File returns the descriptor, which is valid until Close.
func (b *DMABuf) File() *os.File { return b.file }

// Offset returns where in the DMA-buf the span begins.
func (b *DMABuf) Offset() int { return b.offset }

// Len returns the length of the span.
func (b *DMABuf) Len() int { return b.length }

// Close closes the descriptor.
func (b *DMABuf) Close() error { return b.device.wrap("Close", b.life.Close()) }
