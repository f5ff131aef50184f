package faults

import "github.com/halyard/halyard/device/driver"

func (w *device) physical(p driver.Physical) resource { return w.resource("handle", uint64(p), 0) }

func (w *device) reference(call string, inner func() (driver.Physical, error)) (driver.Physical, error) {
	p, err := get(w.Driver, call, inner)
	return p, w.count(w.physical(p), err)
}

func (w *device) Granularity() (int, error) { return get(w.Driver, "Granularity", w.vmm.Granularity) }

func (w *device) CreatePhysical(size int) (driver.Physical, error) {
	return w.reference("CreatePhysical", func() (driver.Physical, error) { return w.vmm.CreatePhysical(size) })
}

func (w *device) RetainPhysical(address driver.Address) (driver.Physical, error) {
	return w.reference("RetainPhysical", func() (driver.Physical, error) { return w.vmm.RetainPhysical(address) })
}

func (w *device) ImportPhysical(e driver.Export) (driver.Physical, error) {
	return w.reference("ImportPhysical", func() (driver.Physical, error) { return w.vmm.ImportPhysical(e) })
}

func (w *device) ReleasePhysical(p driver.Physical) error {
	// A retain or an import may give the same handle again; only its last reference matters.
	lastOfBound := func(r resource) bool {
		return r == w.resource("binding", uint64(p), r.size) && w.live[w.physical(p)] == 1
	}
	if err := w.refuseIf("ReleasePhysical", lastOfBound); err != nil {
		return err
	}
	return w.release("ReleasePhysical", w.physical(p), func() error { return w.vmm.ReleasePhysical(p) })
}

func (w *device) ExportPhysical(p driver.Physical) (driver.Export, error) {
	return get(w.Driver, "ExportPhysical", func() (driver.Export, error) { return w.vmm.ExportPhysical(p) }, w.physical(p))
}

func (w *device) AdmitToPhysical(e driver.Export, processes []int32) error {
	return w.do("AdmitToPhysical", func() error { return w.admitter.AdmitToPhysical(e, processes) })
}

func (w *device) Reserve(size, alignment int) (driver.Address, error) {
	address, err := get(w.Driver, "Reserve", func() (driver.Address, error) { return w.vmm.Reserve(size, alignment) })
	return address, w.count(w.resource("reservation", uint64(address), size), err)
}

func (w *device) Unreserve(address driver.Address, size int) error {
	mappedThere := func(r resource) bool { return r.kind == "mapping" && r.id-uint64(address) < uint64(size) }
	if err := w.refuseIf("Unreserve", mappedThere); err != nil {
		return err
	}
	return w.release("Unreserve", w.resource("reservation", uint64(address), size), func() error { return w.vmm.Unreserve(address, size) })
}

func (w *device) Map(address driver.Address, size int, p driver.Physical) error {
	err := w.do("Map", func() error { return w.vmm.Map(address, size, p) }, w.physical(p))
	return w.count(w.resource("mapping", uint64(address), size), err)
}

func (w *device) Unmap(address driver.Address, size int) error {
	return w.release("Unmap", w.resource("mapping", uint64(address), size), func() error { return w.vmm.Unmap(address, size) })
}

func (w *device) SetAccess(address driver.Address, size int) error {
	return w.do("SetAccess", func() error { return w.vmm.SetAccess(address, size) })
}

func (w *device) MappingAt(address driver.Address) (driver.Address, int, error) {
	if err := w.enter("MappingAt"); err != nil {
		return 0, 0, err
	}
	return w.vmm.MappingAt(address)
}

func (w *device) MulticastGranularity() (int, error) {
	return get(w.Driver, "MulticastGranularity", w.multicast.MulticastGranularity)
}

func (w *device) CreateMulticast(devices, size int) (driver.Physical, error) {
	return w.reference("CreateMulticast", func() (driver.Physical, error) { return w.multicast.CreateMulticast(devices, size) })
}

func (w *device) AddToMulticast(object driver.Physical) error {
	return w.do("AddToMulticast", func() error { return w.multicast.AddToMulticast(object) }, w.physical(object))
}

func (w *device) BindMulticast(object, memory driver.Physical, size int) error {
	err := w.do("BindMulticast", func() error { return w.multicast.BindMulticast(object, memory, size) }, w.physical(object), w.physical(memory))
	return w.count(w.resource("binding", uint64(object), size), err)
}

func (w *device) UnbindMulticast(object driver.Physical, size int) error {
	return w.release("UnbindMulticast", w.resource("binding", uint64(object), size), func() error { return w.multicast.UnbindMulticast(object, size) })
}
