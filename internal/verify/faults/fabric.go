package faults

import "github.com/halyard/halyard/device/driver"

func (w *device) ExportFabric(p driver.Physical) ([]byte, error) {
	return get(w.Driver, "ExportFabric", func() ([]byte, error) { return w.fabric.ExportFabric(p) }, w.physical(p))
}

func (w *device) ImportFabric(handle []byte) (driver.Physical, error) {
	return w.reference("ImportFabric", func() (driver.Physical, error) { return w.fabric.ImportFabric(handle) })
}

func (w *device) CreateFabricMulticast(devices, size int) (driver.Physical, error) {
	return w.reference("CreateFabricMulticast", func() (driver.Physical, error) { return w.fabric.CreateFabricMulticast(devices, size) })
}

func (w *device) CreateHostPhysical(size int) (driver.Physical, error) {
	return w.reference("CreateHostPhysical", func() (driver.Physical, error) { return w.fabric.CreateHostPhysical(size) })
}

func (w *device) SetHostAccess(address driver.Address, size int) error {
	return w.do("SetHostAccess", func() error { return w.fabric.SetHostAccess(address, size) })
}
