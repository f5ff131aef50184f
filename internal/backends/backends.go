// Package backends finds the backend and the device that a user names, and picks them for a program that names none.
package backends

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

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

// Backend returns the first GPU backend that has devices, else the first that is broken, else the host:
// a broken node must not quietly slow a job to CPU speed. It calls skipped for each backend that has no device.
func Backend(skipped func(backend string, why error)) driver.Driver {
	var broken driver.Driver
	drivers := driver.Registered()
	slices.SortStableFunc(drivers, func(a, b driver.Driver) int {
		return driver.SystemOf(b.Name()).Precedence - driver.SystemOf(a.Name()).Precedence
	})
	for _, d := range drivers {
		if d.Name() == host.Name {
			continue
		}
		infos, err := d.Devices()
		if len(infos) > 0 && err == nil {
			return d
		}
		if broken == nil && err != nil && !errors.Is(err, errs.ErrNotSupported) {
			broken = d
		}
		skipped(d.Name(), err)
	}
	if broken != nil {
		return broken
	}
	return host.Driver()
}

// DeviceVariable names the device where the program does not.
const DeviceVariable = "HALYARD_DEVICE"

// Selection is the backend and device that a user has asked for, as in halyard.Options.
type Selection struct {
	Backend, Device string
	Logger          *slog.Logger
}

// WithDefaults fills in what is unset. The other methods need that done.
func (s Selection) WithDefaults() Selection {
	s = s.normalized()
	return Selection{
		Backend: cmp.Or(s.Backend, os.Getenv(BackendVariable)),
		Device:  cmp.Or(s.Device, os.Getenv(DeviceVariable)),
		Logger:  cmp.Or(s.Logger, slog.New(slog.DiscardHandler)),
	}.normalized()
}

// normalized splits a label such as cuda:1 between Backend and Device, in whichever
// it was typed. What is unknown or contradictory stays, for List and Find to refuse.
func (s Selection) normalized() Selection {
	s.Backend, s.Device = input.Clean(s.Backend), input.Clean(s.Device)
	owner, which := SplitLabel(s.Device)
	backend, alsoWhich := SplitLabel(s.Backend)
	if backend != "" && (which == "" || alsoWhich == "" || which == alsoWhich) {
		s.Backend, which = backend, cmp.Or(which, alsoWhich)
	}
	if owner == "" || s.Backend == "" || s.Backend == owner {
		s.Backend, s.Device = cmp.Or(s.Backend, owner), which
	}
	return s
}

// SplitLabel reads "cuda:1" or "cuda". For text that starts with no backend's name, it
// returns no backend and the whole text.
func SplitLabel(text string) (backend, which string) {
	name, which, _ := strings.Cut(text, ":")
	if backend, found := BackendNamed(name); found {
		return backend, input.Clean(which)
	}
	return "", text
}

// List returns the backend, and its devices.
func (s Selection) List() (string, []device.Info, error) {
	backend := s.Backend
	_, which := SplitLabel(backend)
	if owner, _ := SplitLabel(s.Device); owner != "" || which != "" && which != backend {
		return "", nil, errs.New(errs.ErrInvalidArgument, "the backend (%s) %s and the device (%s) %s disagree; name only one",
			BackendVariable, input.Quote(backend), DeviceVariable, input.Quote(s.Device))
	}
	if backend == "" {
		backend = Backend(func(other string, why error) {
			s.Logger.Debug("backend passed over", "backend", other, "reason", why)
		}).Name()
	}
	infos, err := device.List(backend)
	if err != nil && !slices.Contains(device.Backends(), backend) {
		err = errs.New(errs.ErrInvalidArgument,
			"there is no backend %s (%s); name one of: %s", input.Quote(backend), BackendVariable, strings.Join(device.Backends(), ", "))
	}
	if err == nil && len(infos) == 0 {
		err = errs.New(errs.ErrNotSupported, "backend %s has no devices", backend)
	}
	return backend, infos, err
}

// Open opens the device of a rank with that number on its machine.
func (s Selection) Open(localRank int) (*device.Device, error) {
	backend, index, err := s.Find(localRank)
	if err != nil {
		return nil, err
	}
	return device.Open(backend, index, device.Options{})
}

// Find says which device Open would take.
func (s Selection) Find(localRank int) (backend string, index int, err error) {
	backend, infos, err := s.List()
	if err != nil {
		return "", 0, err
	}
	if s.Device == "" {
		return backend, localRank % len(infos), nil
	}
	matches := findDevices(infos, s.Device)
	if len(matches) == 1 {
		return backend, matches[0], nil
	}
	fault := "is no index, bus id or UUID"
	if len(matches) > 1 {
		fault = fmt.Sprintf("is the start of %d UUIDs", len(matches))
	}
	return "", 0, errs.New(errs.ErrInvalidArgument,
		"the device (%s) %s %s among the %d of backend %s; devinfo lists them", DeviceVariable, input.Quote(s.Device), fault, len(infos), backend)
}

// bareUUID drops what NVIDIA's tools write before that of a GPU or a MIG instance.
func bareUUID(text string) string {
	return strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "gpu-"), "mig-")
}

// findDevices returns the index of each device that the text may name.
func findDevices(infos []device.Info, text string) (matches []int) {
	const firstGroup = 8 // of a UUID; a shorter number is an index, even a wrong one
	if index, err := strconv.Atoi(text); err == nil && len(text) < firstGroup {
		if index < 0 || index >= len(infos) {
			return nil
		}
		return []int{index}
	}
	busID, _ := device.ParseBusID(text) // zero if it is none
	bare := bareUUID(text)
	for index, info := range infos {
		uuid := bareUUID(info.UUID)
		if uuid == bare || !busID.IsZero() && info.BusID == busID {
			return []int{index}
		}
		if strings.HasPrefix(uuid, bare) {
			matches = append(matches, index)
		}
	}
	return matches
}
