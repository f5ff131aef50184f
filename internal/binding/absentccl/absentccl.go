// Package absentccl stands in for the collective library of a backend that package absent stands in for.
package absentccl

import (
	"context"

	"github.com/halyard/halyard/ccl/driver"
	devicedriver "github.com/halyard/halyard/device/driver"
)

type library struct {
	name   string
	serves devicedriver.Driver
}

// New returns a library that fails as its backend does.
func New(name string, serves devicedriver.Driver) driver.Driver { return library{name, serves} }

func (l library) Name() string { return l.name }

func (l library) Backend() string { return l.serves.Name() }

func (l library) Probe() (driver.Library, error) {
	_, err := l.serves.Devices()
	return driver.Library{}, err
}

func (l library) NewComm(context.Context, driver.Config) (driver.Comm, error) {
	_, err := l.Probe()
	return nil, err
}
