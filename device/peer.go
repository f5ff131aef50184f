package device

import "github.com/halyard/halyard/errs"

// CanAccessPeer reports whether this device can be given access to the plain memory
// of another device of the backend. Without it, copy through pinned memory.
func (d *Device) CanAccessPeer(peer *Device) (can bool, err error) {
	err = d.withPeer(peer, func() error {
		can = peer.index == d.index
		if !can && d.peers != nil {
			can, err = d.peers.CanAccessPeer(peer.index)
		}
		return err
	})
	return can, d.wrap("CanAccessPeer", err)
}

// EnablePeerAccess gives that access, one way, for as long as both devices are open.
func (d *Device) EnablePeerAccess(peer *Device) error {
	return d.wrap("EnablePeerAccess", d.withPeer(peer, func() error { return d.enablePeer(peer.index) }))
}

func (d *Device) enablePeer(peer int) error {
	if peer == d.index {
		return nil
	}
	if err := d.require(CapPeerAccess); err != nil {
		return err
	}
	can, err := d.peers.CanAccessPeer(peer)
	if err != nil {
		return err
	}
	if !can {
		return errs.New(errs.ErrNotSupported, "device %d has no path to device %d", d.index, peer)
	}
	err = d.peers.EnablePeerAccess(peer)
	if err == nil {
		d.enabledPeers.Store(peer, true)
	}
	return err
}

// checkPeer refuses another device's memory that this one has no access to. A driver
// may take it, and then lose the device to an illegal address.
func (d *Device) checkPeer(r *region) error {
	peer := r.device.index
	if peer == d.index {
		return nil
	}
	if r.kind == ShareableMemory {
		return invalid("shareable memory of device %d is not mapped for device %d; use SymFlatMap", peer, d.index)
	}
	if _, enabled := d.enabledPeers.Load(peer); !enabled {
		return invalid("the span is on device %d; call EnablePeerAccess first", peer)
	}
	return nil
}

func (d *Device) withPeer(peer *Device, call func() error) error {
	if peer == nil || peer.backend != d.backend {
		return invalid("the peer is not a device of this backend")
	}
	for _, device := range [...]*Device{d, peer} {
		if err := device.life.Hold(); err != nil {
			return err
		}
		defer device.life.Release()
	}
	return d.checked(call())
}
