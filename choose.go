package halyard

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/job"
)

func (o Options) selection() backends.Selection {
	return backends.Selection{Backend: o.Backend, Device: o.Device, Logger: o.Logger}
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
	if mix := format.Disagreement(backends); mix != "" && !allNamed && slices.Contains(backends, host.Name) {
		return errs.New(errs.ErrInvalidArgument,
			"some ranks found no GPU (%s); run devinfo there, or set HALYARD_BACKEND on every rank if the mix is meant", mix)
	}
	return nil
}
