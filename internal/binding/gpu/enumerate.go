//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
)

func (l *library) enumerate() error {
	var count C.int
	code := C.hy_device_count(l.unbound, &count)
	if int(code) == l.NoDevice || code == 0 && count == 0 {
		return errs.New(errs.ErrNotSupported, "%s", l.noDevices())
	}
	if code != 0 {
		return l.broken(l.failure("device_count", code))
	}
	l.devices, l.infos = make([]C.int, count), make([]driver.Info, count)
	for index := range l.devices {
		if err := l.describe(index); err != nil {
			return l.broken(fmt.Errorf("device %d: %w", index, err))
		}
	}
	return nil
}

// text is room for a driver's string. It is given one byte less, so that it ends in a zero whatever the driver does.
type text [256]C.char

func (l *library) describe(index int) error {
	var device C.int
	if err := l.check("device_at", C.hy_device_at(l.unbound, &device, C.int(index))); err != nil {
		return err
	}
	var name text
	var uuid C.hy_uuid
	var memory C.size_t
	busID, err := l.busID(device)
	err = errors.Join(err,
		l.check("device_name", C.hy_device_name(l.unbound, &name[0], C.int(len(name)-1), device)),
		l.check("device_uuid", C.hy_device_uuid(l.unbound, &uuid, device)),
		l.check("device_memory", C.hy_device_memory(l.unbound, &memory, device)))
	info := driver.Info{
		Name: C.GoString(&name[0]), BusID: busID, Memory: int(memory), DriverVersion: l.versionText(), KernelFormat: l.vendor.KernelFormat,
		ForeignStreams: true, UnsignedWaits: l.quirks.UnsignedWaits, UncapturedValues: l.quirks.UncapturedValues,
	}
	info.UUID = l.uuidText(C.GoBytes(unsafe.Pointer(&uuid), C.sizeof_hy_uuid), info)
	l.devices[index], l.infos[index] = device, info
	return err
}

func (l *library) busID(device C.int) (driver.BusID, error) {
	var id text
	err := l.check("device_bus_id", C.hy_device_bus_id(l.unbound, &id[0], C.int(len(id)-1), device))
	parsed, _ := driver.ParseBusID(C.GoString(&id[0])) // a device that is not on PCI has none
	return parsed, err
}

// uuidText writes the id as the vendor's tools do. It must differ between any two devices, on any machines.
func (l *library) uuidText(id []byte, info driver.Info) string {
	_, notText := hex.DecodeString(string(id))
	switch {
	case l.quirks.TextUUID && notText != nil || strings.Trim(string(id), "\x000") == "":
		return fmt.Sprintf("GPU-%s-%.8s", info.BusID, sys.BootID())
	case l.quirks.TextUUID && info.BusID.Function != 0: // the partitions of a card may share its id
		return fmt.Sprintf("GPU-%s.%d", id, info.BusID.Function)
	case l.quirks.TextUUID:
		return "GPU-" + string(id)
	}
	kind := "GPU"
	if strings.Contains(info.Name, " MIG ") { // the UUID is then the instance's own
		kind = "MIG"
	}
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", kind, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// excluded returns why the device's architecture rules the capability out, or "".
func (l *library) excluded(device C.int, exclusions []Exclusion, c driver.Capability) (string, error) {
	for _, e := range exclusions {
		if e.Capability != c {
			continue
		}
		var major, minor C.int
		err := errors.Join(
			l.check("attribute", C.hy_attribute(l.unbound, &major, C.int(l.MajorAttribute), device)),
			l.check("attribute", C.hy_attribute(l.unbound, &minor, C.int(l.MinorAttribute), device)))
		if err != nil {
			return "", err
		}
		if architecture := float64(10*major+minor) / 10; e.From <= architecture && architecture < e.Before {
			return fmt.Sprintf("%s, and the GPU has %g", e.Reason, architecture), nil
		}
	}
	return "", nil
}
