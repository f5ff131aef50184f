package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"sync"

	"github.com/halyard/halyard/ccl"
	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

// NVMLQuestion is answered with an [nvml.Report].
const NVMLQuestion = "nvml"

func backendQuestion(name string, depth Depth) string {
	return fmt.Sprint("backend ", name, " ", depth)
}

func libraryQuestion(name string) string { return "library " + name }

// LibraryCapabilities are those of a collective library.
var LibraryCapabilities = []device.Capability{
	ccl.CapMemAlloc, ccl.CapRegister, ccl.CapWindowRegister, ccl.CapFP8, ccl.CapSafeAbort,
	ccl.CapGraphs, ccl.CapInt16, ccl.CapBitwise, ccl.CapPreMultiply,
}

// DeviceCapabilities are those of a device.
var DeviceCapabilities = []device.Capability{
	device.CapHostRegister, device.CapDMABuf, device.CapVMM, device.CapMulticast, device.CapIPC,
	device.CapManagedMemory, device.CapStreamValues, device.CapPeerAccess, device.CapKernels, device.CapBatchCopy,
	device.CapRemoteWriteFlush, device.CapGraphs, device.CapFabric,
}

// Serve returns at once, unless [Collect] has started this process as a probe. Then it answers and exits.
func Serve() {
	for _, name := range device.Backends() {
		subprocess.Serve(backendQuestion(name, ListsOnly), func(func(Backend)) Backend { return list(name) })
		subprocess.Serve(backendQuestion(name, Everything), func(partial func(Backend)) Backend { return openAll(list(name), partial) })
	}
	for _, d := range ccldriver.Registered() {
		subprocess.Serve(libraryQuestion(d.Name()), func(func(Library)) Library { return load(d) })
	}
	subprocess.Serve(NVMLQuestion, nvml.Probe)
	subprocess.RefuseOthers()
}

func list(name string) Backend {
	infos, err := device.List(name)
	if err == nil && len(infos) == 0 {
		err = errs.New(errs.ErrNotSupported, "it finds no devices")
	}
	b := Backend{Name: name, Available: err == nil, Reason: reason(err), Broken: broken(err), Devices: []Device{}}
	for index, info := range infos {
		b.Devices = append(b.Devices, Device{
			Label: fmt.Sprint(name, ":", index), Index: index, Name: info.Name, UUID: info.UUID, BusID: info.BusID,
			Memory: info.Memory, DriverVersion: info.DriverVersion, Capabilities: Capabilities{},
		})
	}
	return b
}

// openAll opens the devices concurrently, so that one that hangs does not hide the others.
func openAll(b Backend, partial func(Backend)) Backend {
	partial(b)
	var all sync.WaitGroup
	var lock sync.Mutex
	for index := range b.Devices {
		all.Go(func() {
			capabilities := Capabilities{}
			var limits map[device.Capability]string
			dev, err := device.Open(b.Name, index, device.Options{})
			if err == nil {
				capabilities = dev.Capabilities()
				limits, err = limitsOf(dev)
				err = cmp.Or(err, dev.Close())
			}
			if busy(err) && len(capabilities) == 0 {
				capabilities = advertised(b.Name, index)
			}
			lock.Lock()
			defer lock.Unlock()
			d := &b.Devices[index]
			d.Capabilities, d.Limits = capabilities, limits
			d.Reason, d.Busy = reason(err), busy(err)
			partial(b)
		})
	}
	all.Wait()
	return b
}

// notReady is the vendors' name for a fabric that is down, which has the class busy because it may pass.
var notReady = regexp.MustCompile(`(?i)system_?not_?ready`)

// busy is true if other processes hold the device in exclusive mode, or have left no memory for one more context.
func busy(err error) bool {
	return errors.Is(err, errs.ErrOutOfMemory) || errors.Is(err, errs.ErrBusy) && !notReady.MatchString(err.Error())
}

// advertised asks for what a device offers without making a context on it.
func advertised(backend string, index int) Capabilities {
	for _, d := range driver.Registered() {
		if a, advertises := d.(driver.Advertiser); advertises && d.Name() == backend {
			if capabilities, err := a.Advertised(index); err == nil && capabilities != nil {
				return capabilities
			}
		}
	}
	return Capabilities{}
}

func limitsOf(dev *device.Device) (map[device.Capability]string, error) {
	for _, d := range ccldriver.Registered() {
		if limiter, limited := d.(ccldriver.Limiter); limited && d.Backend() == dev.Backend() {
			return limiter.Limits(dev)
		}
	}
	return nil, nil
}

// load is one entry of [ccl.Libraries], which would load them all into one process.
func load(d ccldriver.Driver) Library {
	probed, err := d.Probe()
	l := Library{Name: d.Name(), Backend: d.Backend(), Reason: reason(err), Broken: broken(err), Capabilities: Capabilities{}}
	if err != nil {
		return l
	}
	l.Available = true
	l.Path, l.Version = probed.Path, probed.Version
	for _, c := range LibraryCapabilities {
		support := probed.Capabilities[c]
		if !support.Supported {
			support.Reason = cmp.Or(support.Reason, "the library does not offer it")
		}
		l.Capabilities[c] = support
	}
	return l
}

func broken(err error) bool { return err != nil && !errors.Is(err, errs.ErrNotSupported) }

// reason leaves out the call and the backend, which the report has beside it.
func reason(err error) string {
	if err == nil {
		return ""
	}
	if outer, ok := err.(*errs.Error); ok { //nolint:errorlint // only the outermost names our own call
		bare := *outer
		bare.Op = ""
		err = &bare
	}
	return cmp.Or(err.Error(), "it failed")
}
