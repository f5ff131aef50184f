package ccl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/job"
)

// offer is what a rank tells the others of its library. One that has none names its backend alone.
type offer struct {
	Backend       string                               `json:"backend"`
	Library       string                               `json:"library"`
	SpansMachines bool                                 `json:"spans_machines"`
	ChecksCalls   bool                                 `json:"checks_calls"`
	Transport     Transport                            `json:"transport"`
	Capabilities  map[device.Capability]device.Support `json:"capabilities"`
}

// agreement is the driver that serves a group, and the capabilities that all its ranks have.
type agreement struct {
	driver  driver.Driver
	bridged bool
	checks  recorder.Checks
	support map[device.Capability]device.Support
}

func agree(ctx context.Context, group *job.Group, dev *device.Device, options Options, failure error) (agreement, error) {
	data, err := options.offer(dev)
	err = cmp.Or(failure, err)
	gathered, err := group.Exchange(ctx, "ccl: library", job.Parcel{Data: data}, err)
	if err != nil {
		return agreement{}, err
	}
	offers := make([]offer, len(gathered))
	for rank, part := range gathered {
		if rank > 0 && bytes.Equal(part.Data, gathered[rank-1].Data) {
			offers[rank] = offers[rank-1]
		} else if err := json.Unmarshal(part.Data, &offers[rank]); err != nil {
			return agreement{}, invalid("the offer of rank %d is malformed: %w", rank, err)
		}
	}
	if differ := disagreement(offers, func(o offer) string { return string(cmp.Or(o.Transport, netconn.Auto)) }); differ != "" {
		return agreement{}, invalid("the ranks name different transports: %s", differ)
	}
	reason := whyNoCommonLibrary(group, offers)
	if reason == "" {
		agreed := agreement{driver: options.Driver, support: commonCapabilities(offers)}
		if !slices.ContainsFunc(offers, func(o offer) bool { return !o.ChecksCalls }) {
			agreed.checks = recorder.ChecksAll
		}
		return agreed, nil
	}
	bridge, missing := driver.Bridge(), error(nil)
	if bridge == nil {
		missing = errs.New(errs.ErrNotSupported, "%s; import package ccl/hybrid to join such ranks", reason)
	}
	if err := group.Vote(ctx, missing); err != nil {
		return agreement{}, err
	}
	options.Logger.Info("no one library serves these ranks", "reason", reason, "library", bridge.Name())
	return agreement{driver: bridge, bridged: true, checks: recorder.ChecksBetweenMachines, support: describe(bridge).Capabilities}, nil
}

func (o Options) offer(dev *device.Device) (data []byte, err error) {
	if dev == nil {
		return nil, invalid("the device is nil")
	}
	if netconn.TakesAll(o.Transport) && !slices.Contains(netconn.Transports, o.Transport) {
		return nil, invalid("the transport %s is none of auto, shm, tcp and ofi", input.Quote(string(o.Transport)))
	}
	mine := offer{Backend: dev.Backend(), Transport: o.Transport}
	if o.Driver != nil {
		library := describe(o.Driver)
		if library.Err != nil {
			return nil, library.Err
		}
		if library.Backend != dev.Backend() {
			return nil, invalid("library %s serves backend %s, not %s", library.Name, library.Backend, dev.Backend())
		}
		if err := library.limitTo(o.Driver, dev); err != nil {
			return nil, err
		}
		if o.Blocking {
			library.Capabilities[CapSafeAbort] = device.Support{Reason: "the option Blocking is set"}
		}
		mine.Library, mine.Capabilities = library.Name, library.Capabilities
		mine.SpansMachines, mine.ChecksCalls = library.SpansMachines, library.checksCalls
	}
	return json.Marshal(mine)
}

func disagreement(offers []offer, on func(offer) string) string {
	if !slices.ContainsFunc(offers, func(o offer) bool { return on(o) != on(offers[0]) }) {
		return ""
	}
	values := make([]string, len(offers))
	for rank, o := range offers {
		values[rank] = on(o)
	}
	return format.Disagreement(values)
}

// whyNoCommonLibrary says why no one library can serve all ranks, or returns "".
func whyNoCommonLibrary(group *job.Group, offers []offer) string {
	if i := slices.IndexFunc(offers, func(o offer) bool { return o.Library == "" }); i >= 0 {
		return "this program imports no collective library for backend " + offers[i].Backend
	}
	switch differ := disagreement(offers, func(o offer) string { return o.Library }); {
	case differ != "":
		return "one library cannot serve all: " + differ
	case netconn.TakesAll(offers[0].Transport) && len(offers) > 1:
		return "all traffic is to take " + string(offers[0].Transport)
	case group.Machines() > 1 && !offers[0].SpansMachines:
		return fmt.Sprintf("library %s cannot span %d machines", offers[0].Library, group.Machines())
	default:
		return ""
	}
}

func commonCapabilities(offers []offer) map[device.Capability]device.Support {
	common := map[device.Capability]device.Support{}
	for _, c := range capabilities {
		common[c] = offers[0].Capabilities[c]
		if rank := slices.IndexFunc(offers, func(o offer) bool { return !o.Capabilities[c].Supported }); rank > 0 {
			common[c] = device.Support{Reason: fmt.Sprintf("rank %d: %s", rank, offers[rank].Capabilities[c].Reason)}
		}
	}
	return common
}
