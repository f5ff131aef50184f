package capi

// #include "entry.h"
import "C"

import (
	"bytes"
	"cmp"
	"runtime/debug"
	"time"
	"unsafe"

	"github.com/halyard/halyard/p2p"
)

//export goEngineCreate
func goEngineCreate(o *C.halyard_engine_options, into *C.halyard_engine) C.halyard_status {
	return guardNew(into, func() error {
		options, err := engineOptions(o)
		if err != nil {
			return err
		}
		refreshEnvironment()
		return store(into, func() (uint64, error) { return createEngine(options) })
	})
}

//export goEngineDestroy
func goEngineDestroy(handle C.halyard_engine) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*engine).destroy) })
}

//export goEngineMetadata
func goEngineMetadata(handle C.halyard_engine, buffer unsafe.Pointer, room C.uint64_t, length *C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(e *engine) error {
		into, err := view("the buffer", buffer, room, maxLength)
		if err := cmp.Or(err, required("the place for the length", length), e.life.Err()); err != nil {
			return err
		}
		metadata := e.p2p.Metadata()
		*length = C.uint64_t(len(metadata))
		if len(metadata) > len(into) {
			return tooSmall(len(metadata), len(into))
		}
		copy(into, metadata)
		return nil
	})
}

//export goRegionRegister
func goRegionRegister(handle C.halyard_engine, o *C.halyard_region_options, into *C.halyard_region) C.halyard_status {
	return guardChild(handle, into, func(e *engine) error {
		memory, options, err := regionOptions(o)
		if err != nil {
			return err
		}
		if memory.gpu != nil {
			refreshEnvironment()
		}
		return store(into, func() (uint64, error) { return e.register(memory, options) })
	})
}

//export goRegionKey
func goRegionKey(handle C.halyard_region, into *C.halyard_key) C.halyard_status {
	return guardHandle(handle, func(r *region) error {
		if r.Key() == (p2p.Key{}) {
			return invalid("a private region has no key; set its access")
		}
		return storeKey(into, r.Key())
	})
}

//export goRegionDeregister
func goRegionDeregister(handle C.halyard_region) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*region).deregister) })
}

//export goPeerAdd
func goPeerAdd(handle C.halyard_engine, data unsafe.Pointer, length C.uint64_t, into *C.halyard_peer) C.halyard_status {
	return guardChild(handle, into, func(e *engine) error {
		metadata, err := readable("the metadata", data, length, maxMetadata)
		if err != nil {
			return err
		}
		return store(into, func() (uint64, error) { return e.addPeer(bytes.Clone(metadata)) })
	})
}

//export goPeerConnect
func goPeerConnect(handle C.halyard_peer, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(p *peer) error { return p.connect(milliseconds(timeout)) })
}

//export goPeerKey
func goPeerKey(handle C.halyard_peer, data unsafe.Pointer, length C.uint64_t, into *C.halyard_key) C.halyard_status {
	return guardHandle(handle, func(p *peer) error {
		name, err := readable("the name", data, length, C.HALYARD_MAX_NAME)
		if err != nil {
			return err
		}
		key, err := p.latest.Load().Key(string(name))
		if err != nil {
			return err
		}
		return storeKey(into, key)
	})
}

//export goPeerRoute
func goPeerRoute(handle C.halyard_peer, regionHandle C.halyard_region, remote *C.halyard_key, timeout C.int64_t, text unsafe.Pointer, room C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(p *peer) error {
		local, regionErr := find[*region](uint64(regionHandle))
		key, keyErr := loadKey(remote)
		into, err := view("the text", text, room, maxLength)
		if err := cmp.Or(regionErr, keyErr, err); err != nil {
			return err
		}
		route, err := p.route(local, key, milliseconds(timeout))
		if err == nil && len(into) > 0 {
			into[copy(into[:len(into)-1], route.String())] = 0
		}
		return err
	})
}

//export goPeerRemove
func goPeerRemove(handle C.halyard_peer) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*peer).remove) })
}

//export goRequestPrepare
func goRequestPrepare(handle C.halyard_peer, operation C.uint32_t, first *C.halyard_piece, count C.uint64_t, into *C.halyard_request) C.halyard_status {
	return guardChild(handle, into, func(p *peer) error {
		op, opErr := loadOperation(operation)
		pieces, err := loadPieces(first, count)
		if err := cmp.Or(opErr, err); err != nil {
			return err
		}
		return store(into, func() (uint64, error) { return p.prepare(op, pieces) })
	})
}

//export goRequestPost
func goRequestPost(handle C.halyard_request, o *C.halyard_post_options, order *C.halyard_order) C.halyard_status {
	return guardHandle(handle, func(r *request) error {
		options, orderErr := loadOrder(order)
		notification, err := postOptions(o)
		if err := cmp.Or(err, orderErr); err != nil {
			return err
		}
		options.Notification = notification
		// A short copy runs right here. If registered memory faults under it, carrying on
		// would leave the request in flight for ever.
		debug.SetPanicOnFault(false)
		return r.post(options)
	})
}

//export goRequestPoll
func goRequestPoll(handle C.halyard_request, spun C.int64_t) C.halyard_status {
	return guardHandle(handle, func(r *request) error { return r.wait(r.pollTimeout(time.Duration(spun))) })
}

//export goRequestWait
func goRequestWait(handle C.halyard_request, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(r *request) error { return r.wait(milliseconds(timeout)) })
}

//export goRequestCancel
func goRequestCancel(handle C.halyard_request) C.halyard_status {
	return guardHandle(handle, func(r *request) error { r.cancel(); return nil })
}

//export goRequestRelease
func goRequestRelease(handle C.halyard_request) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*request).release) })
}

//export goNotify
func goNotify(handle C.halyard_peer, data unsafe.Pointer, length C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(p *peer) error {
		notification, err := readable("the notification", data, length, p2p.MaxNotification)
		if err != nil {
			return err
		}
		return p.notify(notification)
	})
}

//export goNotificationTake
func goNotificationTake(handle C.halyard_engine, timeout C.int64_t, into *C.halyard_notification) C.halyard_status {
	return guardHandle(handle, func(e *engine) error {
		if err := checkGrown("the notification", into, unsafe.Offsetof(into.sender_id)); err != nil {
			return err
		}
		data, err := view("the notification's data", into.data, into.room, maxLength)
		if err != nil {
			return err
		}
		n, err := e.notifications.take(len(data), milliseconds(timeout))
		into.length = C.uint64_t(len(n.Data))
		if err != nil {
			return err
		}
		copy(data, n.Data)
		into.sender_length = storeName(&into.sender, n.From.Name())
		if uintptr(into.size) > unsafe.Offsetof(into.sender_id) {
			into.sender_id = C.uint64_t(idOf(n.From))
		}
		return nil
	})
}

//export goEngineDescribe
func goEngineDescribe(handle C.halyard_engine, into *C.halyard_engine_info) C.halyard_status {
	return guardInfo(handle, into, func(e *engine) {
		into.peers = C.uint64_t(len(e.p2p.Peers()))
		storeText(into.address[:], e.p2p.Address())
		storeText(into.secret[:], e.p2p.Secret())
	})
}

//export goPeerDial
func goPeerDial(handle C.halyard_engine, address, secret *C.char, timeout C.int64_t, into *C.halyard_peer) C.halyard_status {
	return guardChild(handle, into, func(e *engine) error {
		if err := cmp.Or(required("the address", address), required("the secret", secret)); err != nil {
			return err
		}
		return store(into, func() (uint64, error) { return e.dial(goString(address), goString(secret), milliseconds(timeout)) })
	})
}

//export goPeerFind
func goPeerFind(handle C.halyard_engine, id C.uint64_t, into *C.halyard_peer) C.halyard_status {
	return guardChild(handle, into, func(e *engine) error {
		return store(into, func() (uint64, error) { return e.findPeer(uint64(id)) })
	})
}

//export goPeerDescribe
func goPeerDescribe(handle C.halyard_peer, into *C.halyard_peer_info) C.halyard_status {
	return guardInfo(handle, into, func(p *peer) {
		c := p.latest.Load()
		transport, _ := c.Transport()
		into.id, into.name_length = C.uint64_t(idOf(c.Peer)), storeName(&into.name, c.Name())
		storeText(into.transport[:], string(transport))
	})
}

//export goPeerWaitValue
func goPeerWaitValue(handle C.halyard_peer, regionHandle C.halyard_region, offset, value C.uint64_t, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(p *peer) error {
		in, err := find[*region](uint64(regionHandle))
		if err != nil {
			return err
		}
		return p.waitValue(in, int(offset), uint64(value), milliseconds(timeout))
	})
}
