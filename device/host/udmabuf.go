package host

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/sys"
)

// From the kernel's udmabuf interface. A list is 32-bit flags and a 32-bit count,
// then for each piece a 32-bit memfd, 32 bits of padding, and a 64-bit offset and size.
const (
	udmabufPath       = "/dev/udmabuf"
	udmabufCreateList = 0x40087543
	udmabufCloexec    = 1
)

func probeUdmabuf() driver.Support {
	device, err := os.OpenFile(udmabufPath, os.O_RDWR, 0)
	sys.CloseFiles(device)
	switch {
	case err == nil:
		return driver.Support{Supported: true}
	case errors.Is(err, fs.ErrNotExist):
		return driver.Support{Reason: "there is no " + udmabufPath + "; it needs CONFIG_UDMABUF, and a container must be given it"}
	case errors.Is(err, fs.ErrPermission):
		return driver.Support{Reason: "no permission for " + udmabufPath + "; join its group, usually kvm"}
	default:
		return driver.Support{Reason: err.Error()}
	}
}

func (*cpu) PageSize() int { return os.Getpagesize() }

func (c *cpu) ExportRange(address driver.Address, size int) (*os.File, int, error) {
	list, err := c.listPieces(address, size)
	if err != nil {
		return nil, 0, err
	}
	device, err := unix.Open(udmabufPath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, sys.Error("open "+udmabufPath, err)
	}
	defer func() { _ = unix.Close(device) }()
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(device), udmabufCreateList, uintptr(unsafe.Pointer(&list[0])))
	if errno != 0 {
		return nil, 0, sys.Error(fmt.Sprintf("exporting %d bytes (the most is /sys/module/udmabuf/parameters/size_limit_mb)", size), errno)
	}
	return os.NewFile(fd, "dma-buf"), 0, nil
}

// listPieces describes a range that may cross mappings, as a flat map's does. The
// caller's hold on the range keeps the descriptors open.
func (c *cpu) listPieces(address driver.Address, size int) ([]byte, error) {
	order := binary.NativeEndian
	var pieces []byte
	var count uint32
	for end := address + driver.Address(size); address < end; count++ {
		base, m, err := c.find(address)
		if err != nil {
			return nil, err
		}
		length := min(end, base+driver.Address(m.size)) - address
		pieces = order.AppendUint32(order.AppendUint32(pieces, uint32(m.memory.file.Fd())), 0)
		pieces = order.AppendUint64(order.AppendUint64(pieces, uint64(address-base)), uint64(length))
		address += length
	}
	return append(order.AppendUint32(order.AppendUint32(nil, udmabufCloexec), count), pieces...), nil
}
