// Package gpuccl is the one binding under NCCL and MCCL. The two libraries offer the
// same calls under other names, so a driver is only a [Vendor].
//
// Neither library tells a rank that another has failed, died or left. So the ranks of a
// communicator share a status board, and each runs a monitor, a goroutine that watches
// the board and the library. Ending the library's communicator can block, so only the
// monitor does it; other goroutines record a failure on the board.
//
// Without cgo and a backend's tag, only [Absent] is built.
package gpuccl

import (
	"context"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// Absent is a library that this binary was built without, like the backend that it serves.
type Absent struct {
	Library string
	Serves  gpu.Absent
}

// Name implements [driver.Driver].
func (a Absent) Name() string { return a.Library }

// Backend implements [driver.Driver].
func (a Absent) Backend() string { return a.Serves.Name() }

// Probe says how to get the library.
func (a Absent) Probe() (driver.Library, error) {
	_, err := a.Serves.Devices()
	return driver.Library{}, err
}

// NewComm fails as Probe does.
func (a Absent) NewComm(context.Context, driver.Config) (driver.Comm, error) {
	_, err := a.Probe()
	return nil, err
}
