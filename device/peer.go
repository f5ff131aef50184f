package device

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// CanAccessPeer reports whether this device's kernels can be given access to the
// plain memory of another device of the backend. Copies need no such access.
func (d *Device) CanAccessPeer(peer *Device) (can bool, err error) {
	err = d.withPeer(peer, func() error {
		if can = peer.index == d.index; !can && d.peers != nil {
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
	if err = d.peers.EnablePeerAccess(peer); err == nil {
		d.enabledPeers.Store(peer, true)
	}
	return err
}

// checkReach refuses what only a copy can do without peer access. The driver would
// take it, and then lose the device to an illegal address.
func (d *Device) checkReach(span *Span) error {
	if !span.onPeerOf(d) {
		return nil
	}
	if _, enabled := d.enabledPeers.Load(span.owner.device.index); !enabled {
		return invalid("the span is on device %d; call EnablePeerAccess first", span.owner.device.index)
	}
	return nil
}

// admitNear is admit for memory that the device itself works on.
func (s *Stream) admitNear(work uint64, span *Span) (driver.Pointer, error) {
	p, err := s.admit(work, span)
	if err == nil {
		err = s.device.checkReach(span)
	}
	return p, err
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
