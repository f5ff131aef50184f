package choice

import (
	"cmp"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// Wish is what a user has said of a rank's device, as in halyard.Options.
type Wish struct {
	Backend, Device string
	Logger          *slog.Logger
}

// WithDefaults fills in what is unset. The other methods need that done.
func (w Wish) WithDefaults() Wish {
	return Wish{
		Backend: cmp.Or(w.Backend, os.Getenv(BackendVariable)),
		Device:  cmp.Or(w.Device, os.Getenv("HALYARD_DEVICE")),
		Logger:  cmp.Or(w.Logger, slog.New(slog.DiscardHandler)),
	}
}

// List returns the backend, and its devices.
func (w Wish) List() (string, []device.Info, error) {
	backend := w.Backend
	if backend == "" {
		backend = Backend(func(other string, why error) {
			w.Logger.Debug("backend passed over", "backend", other, "reason", why)
		}).Name()
	}
	infos, err := device.List(backend)
	if err != nil && !slices.Contains(device.Backends(), backend) {
		err = errs.New(errs.ErrInvalidArgument,
			"there is no backend %q (%s); this program has: %s", backend, BackendVariable, strings.Join(device.Backends(), ", "))
	}
	if err == nil && len(infos) == 0 {
		err = errs.New(errs.ErrNotSupported, "backend %s has no devices", backend)
	}
	return backend, infos, err
}

// Open opens the device of a rank with that number on its machine.
func (w Wish) Open(localRank int) (*device.Device, error) {
	backend, index, err := w.Find(localRank)
	if err != nil {
		return nil, err
	}
	return device.Open(backend, index, device.Options{})
}

// Find says which device Open would take.
func (w Wish) Find(localRank int) (backend string, index int, err error) {
	backend, infos, err := w.List()
	if err != nil {
		return "", 0, err
	}
	index = localRank % len(infos)
	if w.Device != "" {
		if index = findDevice(infos, strings.TrimSpace(w.Device)); index < 0 {
			return "", 0, errs.New(errs.ErrInvalidArgument,
				"the device (HALYARD_DEVICE) %q is no index, bus id or UUID among the %d of backend %s; devinfo lists them", w.Device, len(infos), backend)
		}
	}
	return backend, index, nil
}

// findDevice returns the index of the device that the text names, or a negative number.
func findDevice(infos []device.Info, text string) int {
	if index, err := strconv.Atoi(text); err == nil && index < len(infos) {
		return index
	}
	busID, err := device.ParseBusID(text)
	return slices.IndexFunc(infos, func(info device.Info) bool {
		return err == nil && !busID.IsZero() && info.BusID == busID || text != "" && strings.EqualFold(info.UUID, text)
	})
}
