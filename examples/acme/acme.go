// Package acme is an example of a port: a device backend and a collective library for
// an imaginary accelerator, written against Halyard's public interfaces alone.
//
// Its memory is mapped pages, its streams are goroutines, and its ranks talk over
// sockets. A real port calls the vendor's libraries in those places.
package acme

import (
	"fmt"

	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/driver"
)

const (
	name    = "acme"
	version = "1.0"
	cards   = 4
	memory  = 1 << 30
)

func init() {
	driver.Register(Driver())
	ccldriver.Register(library{})
}

// Driver returns the device backend.
func Driver() driver.Driver { return backend{} }

type backend struct{}

func (backend) Name() string { return name }

func (backend) Devices() ([]driver.Info, error) {
	infos := make([]driver.Info, cards)
	for i := range infos {
		infos[i] = driver.Info{Name: "Acme One (example)", UUID: fmt.Sprint("ACME-", i), Memory: memory, DriverVersion: version}
	}
	return infos, nil
}

func (backend) Open(int) (driver.Device, error) { return &card{}, nil }
