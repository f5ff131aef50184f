//go:build cgo && ofi

package libfabric

/*
#cgo noescape hy_post
#cgo nocallback hy_post
#cgo noescape hy_poll
#cgo nocallback hy_poll
#cgo noescape hy_trywait
#cgo nocallback hy_trywait
#include "fabric.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
)

const (
	maxName      = 256
	maxTransmits = 4096
	maxReceives  = 128
)

// ErrTryAgain means that the provider has no room for an operation until it has made progress.
var ErrTryAgain = errors.New("try again")

// Endpoint is a reliable-datagram endpoint with a domain, a table of peers and a
// completion queue of its own. Any goroutine may use it until Close.
type Endpoint struct {
	nic.Offer
	// Name is what a peer passes to Insert.
	Name []byte
	// Receives and Transmits are how many of each may be under way. An operation is
	// named by a number below their sum.
	Receives, Transmits int
	// Longest is the most bytes in one operation.
	Longest int

	library     *Library
	info        *C.struct_fi_info
	c           C.struct_hy_endpoint
	completions [C.HY_POLL_MOST]C.struct_hy_completion
}

// Open makes an endpoint from the offer with that index.
func (c *Catalog) Open(index int) (*Endpoint, error) {
	info := c.infos[index]
	e := &Endpoint{
		Offer: c.Offers[index], library: c.library, info: info,
		Receives: int(min(info.rx_attr.size, maxReceives)), Transmits: int(min(info.tx_attr.size, maxTransmits)),
		Longest: int(min(info.ep_attr.max_msg_size, math.MaxInt32)),
	}
	if err := e.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open %v: %w", e.Offer, err), e.Close(nil))
	}
	return e, nil
}

func (e *Endpoint) open() error {
	if e.Core() == nic.Verbs {
		defer applySettings(endpointSettings)()
	}
	var call *C.char
	result := C.hy_open(&e.library.c, e.info, C.size_t(e.Receives+e.Transmits), &e.c, &call)
	if err := e.library.failure(C.GoString(call), result); result == -C.FI_EINVAL && C.GoString(call) == "fi_enable" && e.Core() == nic.Verbs {
		return fmt.Errorf("%w; if the NIC's completion queues are small, set FI_UNIVERSE_SIZE to the number of peers", err)
	} else if err != nil {
		return err
	}
	name, length := make([]byte, maxName), C.size_t(maxName)
	result = C.hy_name(&e.c, unsafe.Pointer(&name[0]), &length)
	e.Name = name[:min(length, maxName)]
	return e.library.failure("fi_getname", result)
}

// CanDiscard is false if the provider has registrations closed before their endpoint, and
// so under the operations that are still on it.
func (e *Endpoint) CanDiscard() bool { return !e.needs(C.FI_MR_ENDPOINT) }

// Close discards the operations that are under way, which then touch no more memory,
// and closes the registrations that are still open.
func (e *Endpoint) Close(open []*Registration) error {
	var failures []error
	if e.CanDiscard() {
		failures = append(failures, e.library.failure("fi_close", C.hy_stop(&e.c)))
	}
	for _, r := range open {
		failures = append(failures, r.Close())
	}
	return errors.Join(append(failures, e.library.failure("fi_close", C.hy_close(&e.c)))...)
}

// Peer is an entry in the table of peers.
type Peer uint64

// Insert adds the endpoint of that name to the table. It sends nothing.
func (e *Endpoint) Insert(name []byte) (Peer, error) {
	if len(name) != len(e.Name) {
		return 0, errs.New(errs.ErrNotSupported, "the peer's address on %s has %d bytes and ours %d; one may be IPv4 and the other IPv6", e.Provider, len(name), len(e.Name))
	}
	room := make([]byte, maxName+1) // the provider judges the length by the content
	var peer C.fi_addr_t
	copy(room, name)
	result := C.hy_insert(&e.c, unsafe.Pointer(&room[0]), &peer)
	return Peer(peer), e.library.failure("fi_av_insert", result)
}

// Remove drops a peer with which no operation is under way.
func (e *Endpoint) Remove(peer Peer) error {
	return e.library.failure("fi_av_remove", C.hy_remove(&e.c, C.fi_addr_t(peer)))
}

// Verb is a kind of operation.
type Verb uint32

// A Send is complete when its memory may be reused, and a Write when its bytes are in
// the peer's memory.
const (
	Send    Verb = C.HY_SEND
	Receive Verb = C.HY_RECEIVE
	Write   Verb = C.HY_WRITE
	Read    Verb = C.HY_READ
)

func (v Verb) String() string {
	return [...]string{Send: "fi_sendmsg", Receive: "fi_recv", Write: "fi_writemsg", Read: "fi_readmsg"}[v]
}

// Operation is what can be posted. A Receive has no peer, and only a Write or a Read a remote end.
type Operation struct {
	Verb              Verb
	Local, Descriptor uintptr
	Len               int
	Peer              Peer
	Remote, Key       uint64
}

// Post starts an operation under a number that is not in use, and does not block.
func (e *Endpoint) Post(number int, o *Operation) error {
	switch result := C.hy_post(&e.c, uint32(o.Verb), C.uint32_t(number), C.uintptr_t(o.Local), C.size_t(o.Len), C.uintptr_t(o.Descriptor),
		C.fi_addr_t(o.Peer), C.uint64_t(o.Remote), C.uint64_t(o.Key)); result {
	case 0:
		return nil
	case -C.FI_EAGAIN:
		return ErrTryAgain
	default:
		return e.library.failure(o.Verb.String(), C.int(result))
	}
}

// Completion is the end of an operation.
type Completion struct {
	Number int
	Len    int // of a message that was received
	Err    error
}

// Poll lets the provider make progress, and appends what has completed. It is for one
// goroutine at a time.
func (e *Endpoint) Poll(into []Completion) ([]Completion, error) {
	count := C.hy_poll(&e.c, &e.completions[0])
	for _, c := range e.completions[:max(count, 0)] {
		completion := Completion{Number: int(c.operation), Len: int(c.length)}
		if c.error != 0 {
			completion.Err = e.library.failure(fmt.Sprintf("an operation on %v failed (the provider's code is %d)", e.Offer, c.provider_error), -c.error)
		}
		into = append(into, completion)
	}
	return into, e.library.failure("fi_cq_read", C.int(count))
}

// Arm returns a descriptor that becomes readable when Poll has work, or -1 if the
// provider has none. It returns false if Poll has work now.
func (e *Endpoint) Arm() (fd int, idle bool) {
	if e.c.wait_fd < 0 {
		return -1, true
	}
	switch C.hy_trywait(&e.c) {
	case 0:
		return int(e.c.wait_fd), true
	case -C.FI_EAGAIN:
		return -1, false
	default:
		return -1, true
	}
}
