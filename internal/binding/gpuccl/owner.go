//go:build cgo

package gpuccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/dl"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// open finds the vendor's library among those of its name. It makes no call into any.
func (v Vendor) open() (*dl.Library, error) {
	if v.Mistake != nil {
		return nil, v.Mistake
	}
	// The library calls into the runtime, which may lie off the loader's path. If that is missing, the library's own error says so.
	runtime, start, err := gpu.Runtime(v.Devices)
	if err != nil && devicedriver.SystemOf(v.Devices.Name()).Companion != "" {
		return nil, err // rather than load the lender's library for nothing
	}
	return v.Library.OpenIf(func(file *dl.Library) error {
		if reason := v.whyAnothers(file); reason != "" {
			return errs.New(errs.ErrNotSupported, "%s %s; name the right one in %s", input.Brief(file.Path), reason, v.Library.Variable)
		}
		if linked := file.Symbol(start); runtime != nil && linked != 0 && linked != runtime.Symbol(start) {
			return errs.New(errs.ErrInvalidArgument, "%s was built for another runtime than %s; name one of the same release in %s",
				input.Brief(file.Path), input.Brief(runtime.Path), v.Library.Variable)
		}
		return nil
	})
}

// whyAnothers returns "" for the vendor's own library.
func (v Vendor) whyAnothers(file *dl.Library) string {
	system, owner := devicedriver.SystemOf(v.Devices.Name()), ownerOf(file)
	switch {
	case v.Symbol != "" && file.Symbol(v.Symbol) != 0 || v.Symbol == "" && owner == v.Devices.Name():
		return ""
	case owner != "" && owner != v.Devices.Name():
		return "is from " + devicedriver.SystemOf(owner).Vendor + ", not from " + system.Vendor
	case v.Symbol != "":
		return "has no " + v.Symbol + ", so it is not from " + system.Vendor
	case system.Companion != "" && !v.Library.IsNamed():
		return "is not from " + system.Vendor
	default:
		return ""
	}
}

// ownerOf returns the backend that a library is known to belong to, or "".
func ownerOf(file *dl.Library) string {
	for _, d := range driver.Registered() {
		if other, isOurs := d.(*binding); isOurs && other.vendor.Symbol != "" && file.Symbol(other.vendor.Symbol) != 0 {
			return d.Backend()
		}
	}
	if borrower := gpu.Borrower(file.Path); borrower != nil {
		return borrower.Name()
	}
	return ""
}
