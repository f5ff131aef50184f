package faults

import "github.com/halyard/halyard/device/driver"

func (w *device) CanAccessPeer(peer int) (bool, error) {
	return get(w.Driver, "CanAccessPeer", func() (bool, error) { return w.peers.CanAccessPeer(peer) })
}

func (w *device) EnablePeerAccess(peer int) error {
	return w.do("EnablePeerAccess", func() error { return w.peers.EnablePeerAccess(peer) })
}

// ipcMapping belongs to a device, but to no one open of it.
func (w *device) ipcMapping(base driver.Address) resource {
	return resource{kind: "IPC mapping", id: uint64(base), size: w.index}
}

func (w *device) ExportIPC(address driver.Address) ([]byte, int, error) {
	if err := w.enter("ExportIPC"); err != nil {
		return nil, 0, err
	}
	return w.ipc.ExportIPC(address)
}

func (w *device) OpenIPC(handle []byte) (driver.Address, error) {
	base, err := get(w.Driver, "OpenIPC", func() (driver.Address, error) { return w.ipc.OpenIPC(handle) })
	return base, w.count(w.ipcMapping(base), err)
}

func (w *device) CloseIPC(base driver.Address) error {
	return w.release("CloseIPC", w.ipcMapping(base), func() error { return w.ipc.CloseIPC(base) })
}
