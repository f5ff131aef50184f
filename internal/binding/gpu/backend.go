//go:build cgo

package gpu

import (
	"slices"
	"sync"

	"github.com/halyard/halyard/device/driver"
)

// New returns the vendor's backend. Its library is loaded on first use.
func New(vendor Vendor) driver.Driver {
	return &backend{vendor: vendor, load: sync.OnceValues(func() (*library, error) { return load(vendor) })}
}

type backend struct {
	vendor Vendor
	load   func() (*library, error)
}

func (b *backend) Name() string { return b.vendor.Name }

func (b *backend) System() driver.System { return b.vendor.System }

func (b *backend) ABI() driver.ABI { return b.vendor.ABI() }

func (b *backend) Devices() ([]driver.Info, error) {
	l, err := b.load()
	if err != nil {
		return nil, err
	}
	return slices.Clone(l.infos), nil
}

func (b *backend) Open(index int) (driver.Device, error) {
	l, err := b.load()
	if err != nil {
		return nil, err
	}
	d := l.newDevice(index)
	if err := d.start(); err != nil {
		return nil, d.life.Fail(err)
	}
	return d, nil
}
