package testutil

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
)

// Fabric is the host backend as several devices with multicast among them, within
// one process. As on a real switch, a bind blocks until the whole team is added,
// and a copy to an object's address reaches only the memory bound by then.
type Fabric struct {
	driver.Driver
	devices int

	mu    sync.Mutex
	teams []*team
}

type team struct {
	id, missing int
	complete    chan struct{}
	bound       map[*fabricDevice]driver.Address // the fabric's own mapping of each member's memory
}

// NewFabric returns a backend with that many devices.
func NewFabric(devices int) *Fabric { return &Fabric{Driver: host.Driver(), devices: devices} }

// Devices implements [driver.Driver].
func (f *Fabric) Devices() ([]driver.Info, error) {
	infos := make([]driver.Info, f.devices)
	for i := range infos {
		infos[i] = driver.Info{Name: "simulated", UUID: fmt.Sprint("SIM-", i), BusID: driver.BusID{Bus: uint8(i + 1)}, HostAccessible: true}
	}
	return infos, nil
}

type hostDevice interface {
	driver.Device
	driver.VMM
	driver.HostRegistrar
	driver.StreamValues
}

type fabricDevice struct {
	hostDevice
	fabric  *Fabric
	objects map[driver.Physical]*team
	mapped  map[extent]*team
}

type extent struct {
	base driver.Address
	size int
}

// Open implements [driver.Driver].
func (f *Fabric) Open(int) (driver.Device, error) {
	inner, err := f.Driver.Open(0)
	if err != nil {
		return nil, err
	}
	return &fabricDevice{hostDevice: inner.(hostDevice), fabric: f, objects: map[driver.Physical]*team{}, mapped: map[extent]*team{}}, nil
}

func (d *fabricDevice) lock() (unlock func()) {
	d.fabric.mu.Lock()
	return d.fabric.mu.Unlock
}

func (d *fabricDevice) Supports(c driver.Capability) driver.Support {
	if c == driver.CapMulticast {
		return driver.Support{Supported: true}
	}
	if c == driver.CapDMABuf {
		return driver.Support{}
	}
	return d.hostDevice.Supports(c)
}

// MulticastGranularity is coarser than that of memory, as it may be on a GPU.
func (*fabricDevice) MulticastGranularity() (int, error) { return 4 * os.Getpagesize(), nil }

func (d *fabricDevice) CreateMulticast(devices, size int) (driver.Physical, error) {
	object, err := d.CreatePhysical(size)
	if err == nil {
		defer d.lock()()
		d.objects[object] = &team{id: len(d.fabric.teams), missing: devices, complete: make(chan struct{}), bound: map[*fabricDevice]driver.Address{}}
		d.fabric.teams = append(d.fabric.teams, d.objects[object])
	}
	return object, err
}

func (d *fabricDevice) ExportPhysical(p driver.Physical) (driver.Export, error) {
	export, err := d.hostDevice.ExportPhysical(p)
	defer d.lock()()
	if t := d.objects[p]; t != nil {
		export.Bytes = binary.LittleEndian.AppendUint32(nil, uint32(t.id))
	}
	return export, err
}

func (d *fabricDevice) ImportPhysical(export driver.Export) (driver.Physical, error) {
	p, err := d.hostDevice.ImportPhysical(export)
	if err == nil && len(export.Bytes) > 0 {
		defer d.lock()()
		d.objects[p] = d.fabric.teams[binary.LittleEndian.Uint32(export.Bytes)]
	}
	return p, err
}

func (d *fabricDevice) team(object driver.Physical) *team {
	defer d.lock()()
	return d.objects[object]
}

func (d *fabricDevice) AddToMulticast(object driver.Physical) error {
	defer d.lock()()
	t := d.objects[object]
	t.missing--
	if t.missing == 0 {
		close(t.complete)
	}
	return nil
}

func (d *fabricDevice) BindMulticast(object, memory driver.Physical, size int) error {
	t := d.team(object)
	<-t.complete
	address, err := d.Reserve(size, 0)
	if err == nil {
		err = errors.Join(d.hostDevice.Map(address, size, memory), d.SetAccess(address, size))
	}
	defer d.lock()()
	t.bound[d] = address
	return err
}

func (d *fabricDevice) UnbindMulticast(object driver.Physical, size int) error {
	defer d.lock()()
	bound := d.objects[object].bound
	defer delete(bound, d)
	return errors.Join(d.hostDevice.Unmap(bound[d], size), d.Unreserve(bound[d], size))
}

func (d *fabricDevice) Map(address driver.Address, size int, p driver.Physical) error {
	defer d.lock()()
	if t := d.objects[p]; t != nil {
		d.mapped[extent{address, size}] = t
	}
	return d.hostDevice.Map(address, size, p)
}

func (d *fabricDevice) Unmap(address driver.Address, size int) error {
	defer d.lock()()
	delete(d.mapped, extent{address, size})
	return d.hostDevice.Unmap(address, size)
}

func (d *fabricDevice) Copy(dst, src driver.Pointer, size int, s driver.Stream) (err error) {
	defer d.lock()()
	for e, t := range d.mapped {
		if offset := dst.Device - e.base; offset < driver.Address(e.size) {
			for _, member := range t.bound {
				err = errors.Join(err, d.hostDevice.Copy(driver.Pointer{Device: member + offset}, src, size, s))
			}
			return err
		}
	}
	return d.hostDevice.Copy(dst, src, size, s)
}
