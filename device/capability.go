package device

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// features is what a device can do, fixed when it is opened. An interface is nil
// unless its capability is on.
type features struct {
	support map[Capability]Support

	registrar driver.HostRegistrar
	exporter  driver.RangeExporter
	vmm       driver.VMM
	multicast driver.Multicaster
	fabric    driver.Fabric
	values    driver.StreamValues
	peers     driver.PeerAccessor
	ipc       ipcOpener
	keyedIPC  driver.KeyedIPC // the same, if it is of that form
	batcher   driver.BatchCopier
	launcher  driver.Launcher
	capturer  driver.Capturer
	sleeper   driver.EventSleeper
	admitter  driver.Admitter

	granularity, multicastGranularity int
}

func probe(drv driver.Device) features {
	f := features{support: map[Capability]Support{}}
	f.registrar = claim[driver.HostRegistrar](&f, drv, CapHostRegister)
	f.exporter = claim[driver.RangeExporter](&f, drv, CapDMABuf)
	f.vmm = claim[driver.VMM](&f, drv, CapVMM)
	f.multicast = claim[driver.Multicaster](&f, drv, CapMulticast)
	f.fabric = claim[driver.Fabric](&f, drv, CapFabric)
	f.values = claim[driver.StreamValues](&f, drv, CapStreamValues)
	claim[driver.StreamValues](&f, drv, CapRemoteWriteFlush)
	claim[driver.Device](&f, drv, CapManagedMemory)
	f.keyedIPC = claim[driver.KeyedIPC](&f, drv, CapIPC)
	f.ipc = f.keyedIPC
	if f.keyedIPC == nil {
		f.ipc = claim[driver.IPC](&f, drv, CapIPC)
	}
	f.peers = claim[driver.PeerAccessor](&f, drv, CapPeerAccess)
	f.batcher = claim[driver.BatchCopier](&f, drv, CapBatchCopy)
	f.launcher = claim[driver.Launcher](&f, drv, CapKernels)
	f.capturer = claim[driver.Capturer](&f, drv, CapGraphs)
	f.sleeper, _ = drv.(driver.EventSleeper)
	f.admitter, _ = drv.(driver.Admitter)

	if f.values == nil && f.support[CapRemoteWriteFlush].Supported {
		f.support[CapRemoteWriteFlush] = Support{Reason: "needs stream_values: " + f.support[CapStreamValues].Reason}
	}
	if f.vmm != nil {
		f.granularity = f.measure(CapVMM, f.vmm.Granularity)
	}
	if f.granularity == 0 {
		f.vmm = nil
	}
	if f.vmm == nil && f.fabric != nil {
		f.fabric, f.support[CapFabric] = nil, Support{Reason: "needs vmm: " + f.support[CapVMM].Reason}
	}
	switch {
	case f.multicast == nil:
	case f.vmm == nil:
		f.support[CapMulticast] = Support{Reason: "needs vmm: " + f.support[CapVMM].Reason}
	default:
		f.multicastGranularity = f.measure(CapMulticast, f.multicast.MulticastGranularity)
	}
	if f.multicastGranularity == 0 {
		f.multicast = nil
	}
	return f
}

// claim turns a capability on if the driver both claims and implements it.
func claim[Part any](f *features, drv driver.Device, c Capability) (none Part) {
	support := drv.Supports(c)
	part, implemented := drv.(Part)
	if support.Supported && implemented {
		f.support[c] = Support{Supported: true}
		return part
	}
	f.support[c] = Support{Reason: cmp.Or(support.Reason, "the backend does not implement it")}
	return none
}

// measure asks for a granularity. Failing that, it turns the capability off and returns 0.
func (f *features) measure(c Capability, query func() (int, error)) int {
	size, err := query()
	if err == nil && (size <= 0 || size&(size-1) != 0) {
		err = fmt.Errorf("%d is not a power of two", size)
	}
	if err != nil {
		f.support[c] = Support{Reason: fmt.Sprintf("the driver offers it but gives no granularity: %v", err)}
		return 0
	}
	return size
}

// Supports says whether the device has a capability, or why not.
func (d *Device) Supports(c Capability) Support {
	if support, known := d.support[c]; known {
		return support
	}
	return Support{Reason: fmt.Sprintf("%s is not a capability of devices", input.Quote(string(c)))}
}

// Capabilities returns the answer of [Device.Supports] for every capability.
func (d *Device) Capabilities() map[Capability]Support { return maps.Clone(d.support) }

// Granularity returns what the size of shareable memory is rounded up to, so that
// it can be mapped and, where there is multicast, bound. It is 0 without [CapVMM].
func (d *Device) Granularity() int { return max(d.granularity, d.multicastGranularity) }

func (d *Device) require(c Capability) error {
	if support := d.support[c]; !support.Supported {
		return errs.New(errs.ErrNotSupported, "%s is not supported: %s", c, support.Reason)
	}
	return nil
}
