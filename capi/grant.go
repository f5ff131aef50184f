package capi

// #include "entry.h"
import "C"

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

type grant struct {
	*p2p.Grant
	engine *engine
}

func (*grant) kind() string     { return "grant" }
func (g *grant) owner() *engine { return g.engine }

// loadRanges copies nothing: the two types are laid out alike, and a number that is too large is negative, which is refused.
func loadRanges(first *C.halyard_range, count C.uint64_t) ([]p2p.Range, error) {
	if count > p2p.MaxGrantRanges {
		return nil, invalid("%d ranges are over the limit of %d for one grant", count, p2p.MaxGrantRanges)
	}
	if _, err := readable("the list of ranges", unsafe.Pointer(first), count*C.sizeof_halyard_range, maxLength); err != nil {
		return nil, err
	}
	return unsafe.Slice((*p2p.Range)(unsafe.Pointer(first)), count), nil
}

//export goGrantCreate
func goGrantCreate(handle C.halyard_region, peerHandle C.halyard_peer, first *C.halyard_range, count C.uint64_t, accessNumber C.uint32_t, into *C.halyard_grant) C.halyard_status {
	return guardChild(handle, into, func(r *region) error {
		to, peerErr := find[*peer](uint64(peerHandle))
		access, accessErr := loadAccess(accessNumber)
		ranges, err := loadRanges(first, count)
		if err := cmp.Or(peerErr, accessErr, err); err != nil {
			return err
		}
		return r.engine.store(into, func() (object, error) {
			granted, err := r.GrantRanges(to.latest.Load().Peer, ranges, access)
			return &grant{granted, r.engine}, err
		})
	})
}

// store is create for C.
func (e *engine) store(into *C.uint64_t, build func() (object, error)) error {
	return store(into, func() (uint64, error) { return e.create(build) })
}

//export goGrantKey
func goGrantKey(handle C.halyard_grant, into *C.halyard_key) C.halyard_status {
	return guardHandle(handle, func(g *grant) error { return storeKey(into, g.Key()) })
}

//export goGrantRevoke
func goGrantRevoke(handle C.halyard_grant, timeout C.int64_t) C.halyard_status {
	return guard(func() error {
		return closeHandle(uint64(handle), func(g *grant) error {
			err := awaitQuiet(timeout, g.Revoke)
			if errors.Is(err, errPending) {
				return errs.New(errs.ErrBusy, "the peer may still reach the memory")
			}
			return err
		})
	})
}
