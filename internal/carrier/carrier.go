// Package carrier names the transports of package p2p for the packages that only pass
// the choice on. Importing p2p would link the engine and register the host backend.
package carrier

import (
	"cmp"

	"github.com/halyard/halyard/internal/input"
)

// Transport names a way to connect two engines.
type Transport string

// The transports.
const (
	Auto Transport = "auto"
	SHM  Transport = "shm"
	TCP  Transport = "tcp"
	OFI  Transport = "ofi"
)

// TakesAll reports whether naming the transport gives it all traffic, even what a
// collective library or a flat map could carry.
func TakesAll(t Transport) bool {
	t = Parse(string(t))
	return t != Auto && t != SHM
}

// Parse reads a name as people type it, and takes none for Auto. It leaves the check to the engine.
func Parse(name string) Transport { return cmp.Or(Transport(input.Keyword(name)), Auto) }
