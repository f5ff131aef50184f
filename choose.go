package halyard

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/choice"
	"github.com/halyard/halyard/internal/prose"
	"github.com/halyard/halyard/job"
)

func chooseBackend(o Options) (string, []device.Info, error) {
	backend := o.Backend
	if backend == "" {
		backend = choice.Backend(func(other string, why error) {
			o.Logger.Debug("backend passed over", "backend", other, "reason", why)
		}).Name()
	}
	infos, err := device.List(backend)
	if err == nil && len(infos) == 0 {
		err = errs.New(errs.ErrNotSupported, "backend %s has no devices", backend)
	}
	return backend, infos, err
}

func openDevice(o Options, localRank int) (*device.Device, error) {
	backend, infos, err := chooseBackend(o)
	if err != nil {
		return nil, err
	}
	index := localRank % len(infos)
	if o.Device != "" {
		if index = findDevice(infos, strings.TrimSpace(o.Device)); index < 0 {
			return nil, errs.New(errs.ErrInvalidArgument,
				"the device (HALYARD_DEVICE) %q is no index, bus id or UUID among the %d of backend %s; devinfo lists them", o.Device, len(infos), backend)
		}
	}
	return device.Open(backend, index, device.Options{})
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

// agreeOnBackends votes on the opening of the devices, and refuses a mix of host and
// GPU ranks that nobody asked for.
func agreeOnBackends(ctx context.Context, r *Rank, named bool, failure error) error {
	var mine job.Parcel
	if failure == nil {
		mine.Data = []byte(r.Device.Backend() + " " + strconv.FormatBool(named))
	}
	parcels, err := r.Job.Exchange(ctx, "halyard: device", mine, failure)
	if err != nil {
		return err
	}
	backends, allNamed := make([]string, len(parcels)), true
	for rank, parcel := range parcels {
		var wasNamed string
		backends[rank], wasNamed, _ = strings.Cut(string(parcel.Data), " ")
		allNamed = allNamed && wasNamed == "true"
	}
	if mix := prose.Disagreement(backends); mix != "" && !allNamed && slices.Contains(backends, host.Name) {
		return errs.New(errs.ErrInvalidArgument,
			"some ranks found no GPU (%s); run devinfo there, or set HALYARD_BACKEND on every rank if the mix is meant", mix)
	}
	return nil
}
