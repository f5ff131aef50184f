//go:build cgo

package gpu

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"sync"
	"unsafe"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// device is one open of a GPU. Its capabilities are fixed once it is open. peersMu and mu
// are never held together.
type device struct {
	*library
	life   lifetime.Handle
	number C.int
	caller C.uintptr_t
	// syncStream runs the blocking copies. The drivers' synchronous
	// calls may return early, and would wait for the default stream.
	syncStream driver.Stream

	support          map[driver.Capability]driver.Support
	rdma             bool // shareable memory is made for RDMA
	pinnedDMABuf     bool
	usesHostPointers bool // of registered memory
	hostFabric       bool // host memory can have a fabric handle
	hostNode         int
	pageSize         int
	flushFlag        int // of every wait for a value; 0 if none is needed or possible

	peersMu sync.Mutex
	peers   map[int]C.hy_handle

	hostCalls dl.HostCalls

	// mu is never held across a driver's call.
	mu      sync.Mutex
	pinned  map[driver.Address]int
	batches sync.Pool
}

var _ interface {
	driver.Device
	driver.HostRegistrar
	driver.RangeExporter
	driver.VMM
	driver.Multicaster
	driver.Fabric
	driver.StreamValues
	driver.PeerAccessor
	driver.IPC
	driver.BatchCopier
	driver.Launcher
	driver.Capturer
} = (*device)(nil)

func (l *library) newDevice(index int) *device {
	d := &device{library: l, number: l.devices[index], support: map[driver.Capability]driver.Support{}, pinned: map[driver.Address]int{}, peers: map[int]C.hy_handle{}}
	d.life.Init("device", 0)
	return d
}

func (d *device) bind() error {
	context, err := d.retainContext(d.number)
	if err != nil {
		return err
	}
	d.caller = d.newCaller(d.number, context)
	d.life.DeferFoundation(func() error { C.free(unsafe.Add(nil, d.caller)); return nil })
	return nil
}

func (d *device) start() (err error) {
	if err := d.bind(); err != nil {
		return err
	}
	d.life.Defer(func() error { d.hostCalls.Forget(); return nil })
	d.syncStream, err = d.NewStream()
	if err != nil {
		return err
	}
	d.life.Defer(func() error { return d.DestroyStream(d.syncStream) })
	return d.probe()
}

// retainContext takes the primary context, which PyTorch's pointers and streams belong
// to as well. A vendor with no such call keeps it behind the device's number.
func (d *device) retainContext(number C.int) (context C.hy_handle, err error) {
	if d.api.retain_context == nil {
		return 0, nil
	}
	if err := d.check("retain_context", C.hy_retain_context(d.unbound, &context, number)); err != nil {
		return 0, err
	}
	d.life.DeferFoundation(func() error { return d.check("release_context", C.hy_release_context(d.unbound, number)) })
	return context, nil
}

func (d *device) Close() error { return d.life.Close() }

func (d *device) Supports(c driver.Capability) driver.Support { return d.support[c] }

func (d *device) CanAccessPeer(peer int) (bool, error) {
	var can C.int
	err := d.check("can_access_peer", C.hy_can_access_peer(d.caller, &can, d.number, d.devices[peer]))
	return can != 0, err
}

func (d *device) EnablePeerAccess(peer int) (err error) {
	d.peersMu.Lock()
	defer d.peersMu.Unlock()
	if _, retained := d.peers[peer]; !retained {
		context, err := d.retainContext(d.devices[peer])
		if err != nil {
			return err
		}
		d.peers[peer] = context
	}
	slot, code := "enable_peer_context", C.int(0)
	if context := d.peers[peer]; context != 0 {
		code = C.hy_enable_peer_context(d.caller, context, 0)
	} else {
		slot, code = "enable_peer_device", C.hy_enable_peer_device(d.caller, d.devices[peer], 0)
	}
	if int(code) == d.PeerAlreadyEnabled {
		return nil
	}
	return d.check(slot, code)
}
