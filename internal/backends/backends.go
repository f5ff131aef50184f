// Package backends picks the backend for a program that names none.
package backends

import (
	"errors"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// BackendVariable names the backend where the program does not.
const BackendVariable = "HALYARD_BACKEND"

// BackendNamed returns the registered name of a backend as it was typed. "cpu" is the host.
func BackendNamed(typed string) (name string, found bool) {
	name, found = input.Find(device.Backends(), typed)
	if !found && input.Keyword(typed) == "cpu" {
		return host.Name, true
	}
	return name, found
}

// Backend returns the first GPU backend that has devices or is broken, else the host:
// a broken node must not quietly slow a job to CPU speed. It calls skipped for each backend that it skips.
func Backend(skipped func(backend string, why error)) driver.Driver {
	for _, d := range driver.Registered() {
		if d.Name() == host.Name {
			continue
		}
		infos, err := d.Devices()
		if len(infos) > 0 && err == nil || err != nil && !errors.Is(err, errs.ErrNotSupported) {
			return d
		}
		skipped(d.Name(), err)
	}
	return host.Driver()
}
