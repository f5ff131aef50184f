// Package carrier names the transports of package p2p for the packages that only pass
// the choice on. Importing p2p would link the engine and register the host backend.
package carrier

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
func TakesAll(t Transport) bool { return t != "" && t != Auto && t != SHM }
