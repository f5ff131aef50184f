//go:build !cgo || !ofi

package ofi

import (
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// Open says how to get the transport.
func Open(transport.Config, Options) (transport.Fabric, error) {
	return nil, errs.New(errs.ErrNotSupported, "this program was built without it; install libfabric's headers (libfabric-dev), "+
		"and build with CGO_ENABLED=1 and -tags ofi")
}
