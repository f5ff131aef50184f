package netconn

import (
	"cmp"

	"github.com/halyard/halyard/internal/base/input"
)

// Transport names a way to connect two engines. It is here for the packages that only pass
// the choice on, since importing p2p would link the engine and register the host backend.
type Transport string

// The transports.
const (
	Auto Transport = "auto"
	SHM  Transport = "shm"
	TCP  Transport = "tcp"
	OFI  Transport = "ofi"
)

// Transports is Auto, and then the others in the order in which it tries them.
var Transports = []Transport{Auto, SHM, OFI, TCP}

// TakesAll reports whether naming the transport gives it all traffic, even what a
// collective library or a flat map could carry.
func TakesAll(t Transport) bool {
	t = ParseTransport(string(t))
	return t != Auto && t != SHM
}

// ParseTransport reads a name as people type it, and takes none for Auto. It leaves the check to the engine.
func ParseTransport(name string) Transport { return cmp.Or(Transport(input.Keyword(name)), Auto) }
