// Package ofi is the transport over libfabric: InfiniBand, RoCE, EFA and Slingshot.
//
// A connection begins as one of TCP, which proves the token, carries the two endpoints'
// names, and stays open to tell of the peer's end: a reliable-datagram endpoint never
// does. The lanes are messages, and direct access is RMA.
package ofi

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// Options are the transport's own; see those of package p2p.
type Options struct {
	// Sockets makes the connections of TCP, and listens on Local.
	Sockets transport.Transport
	Local   netip.Addr

	Machine      nic.Machine
	NICs         []string
	Near         device.BusID
	OnlyHardware bool
	// Warner hears of a choice of NIC that a person must know of.
	Warner *slog.Logger
	// NoRemoteAccess keeps peers from reaching our memory by RMA.
	NoRemoteAccess bool

	PeerTimeout time.Duration
	// StuckTimeout is how long a NIC may keep RMA for a peer that is lost, before its
	// endpoint is closed under all the others.
	StuckTimeout time.Duration
}
