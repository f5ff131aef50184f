//go:build cgo && gpu && nvml

package main

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cli/inventory"
	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/internal/testutil/nvmlmock"
	"github.com/halyard/halyard/internal/testutil/script"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

// oddName has markup, quotes, control characters and a byte that is no UTF-8.
const oddName = "<b a=\"&'\">]]>\x1b[2J\nx/y=z\u202e\xff"

func TestMain(m *testing.M) {
	script.Main(m, map[string]func(){"devinfo": devinfoWithStandIns, "unprivileged": unprivileged})
}

// devinfoWithStandIns adds the backend that BACKEND asks for, and the NVML that DGX does.
func devinfoWithStandIns() {
	if kind := os.Getenv("BACKEND"); kind != "" {
		driver.Register(acme{kind})
	}
	if changes := strings.Fields(os.Getenv("DGX")); !slices.Contains(changes, "unmocked") {
		subprocess.Serve(inventory.NVMLQuestion, func(partial func(nvml.Report)) nvml.Report {
			if len(changes) == 0 {
				return nvml.ProbeFirst(partial)
			}
			dgx, gpus := nvmlmock.DGX()
			for _, change := range changes {
				dgxChanges[change](dgx, gpus)
			}
			return nvml.ProbeFirst(partial, dgx)
		})
	}
	main()
}

var dgxChanges = map[string]func(*server.Server, []*nvmlmock.GPU){
	"sound": func(*server.Server, []*nvmlmock.GPU) {},
	"unregistered": func(_ *server.Server, gpus []*nvmlmock.GPU) {
		gpus[1].Fabric.State, gpus[2].Fabric.State = gonvml.GPU_FABRIC_STATE_IN_PROGRESS, gonvml.GPU_FABRIC_STATE_IN_PROGRESS
	},
	"link-down":   func(_ *server.Server, gpus []*nvmlmock.GPU) { gpus[1].Links[3] = nvmlmock.Down },
	"partitioned": func(_ *server.Server, gpus []*nvmlmock.GPU) { gpus[7].Partition("3g.40gb", "1g.10gb") },
	"odd-name":    func(_ *server.Server, gpus []*nvmlmock.GPU) { gpus[0].Config.Name = oddName },
	"bridged": func(_ *server.Server, gpus []*nvmlmock.GPU) {
		for i, gpu := range gpus {
			gpu.Links, gpu.Fabric = []string{gpus[i^1].PciBusID, gpus[i^1].PciBusID, gpus[i^2].PciBusID, nvmlmock.Down}, gonvml.GpuFabricInfo{}
		}
	},
	"no-bus-id": func(dgx *server.Server, gpus []*nvmlmock.GPU) {
		dgx.Devices = dgx.Devices[:1]
		gpus[7].PciBusID = ""
		gpus[7].UUID = os.Getenv("UUID")
	},
	"far-domain": func(dgx *server.Server, gpus []*nvmlmock.GPU) {
		dgx.Devices, gpus[7].PciBusID = dgx.Devices[:1], "10000:01:00.0"
	},
	"single": func(dgx *server.Server, gpus []*nvmlmock.GPU) {
		dgx.Devices, gpus[7].PciBusID = dgx.Devices[:1], gpus[0].PciBusID
	},
	"sick": func(_ *server.Server, gpus []*nvmlmock.GPU) {
		gpus[0].Uncorrected, gpus[1].RemapPending, gpus[2].RemapFailed = 3, true, true
		gpus[3].ClockReasons = []uint64{gonvml.ClocksThrottleReasonHwThermalSlowdown}
		gpus[4].Recovery, gpus[5].Xids, gpus[6].Xids = gonvml.GPU_RECOVERY_ACTION_GPU_RESET, []uint64{119, 119}, []uint64{31}
	},
	"cut-off": func(_ *server.Server, gpus []*nvmlmock.GPU) {
		gpus[2].Links = slices.Repeat([]string{nvmlmock.Down}, 18)
	},
	"loaded": func(_ *server.Server, gpus []*nvmlmock.GPU) {
		gpus[3].Load, gpus[3].Generation, gpus[4].Load, gpus[5].Generation = 100, 1, 100, 1
	},
	"crash-late": func(_ *server.Server, gpus []*nvmlmock.GPU) { gpus[0].GetNameFunc = nil },
}

// acme is an outside backend of CPUs. Its first device has an odd name, or hangs when it is opened.
// Other kinds find no device, or load a library under a borrowed name that ends the process.
type acme struct{ kind string }

func (acme) Name() string { return "acme" }

func (a acme) System() driver.System {
	system := driver.System{
		Vendor: "Acme", PCIVendor: 0xac3e, Module: "acmedrv", Visible: []string{"ACME_UNSET", "ACME_ALL", "ACME_SOME"},
		ControlNodes: []string{"acmectl"}, CardNodes: "acme[0-9]*", MakeNodes: "run acme-mknod", Remedies: map[string]string{"ACME_ASLEEP": "wake it"},
	}
	if a.kind == "borrowing" {
		system.Companion = "libacme*"
	}
	return system
}

func (a acme) Devices() ([]driver.Info, error) {
	switch a.kind {
	case "absent":
		return nil, errs.New(errs.ErrNotSupported, "asleep (ACME_ASLEEP, code 7)")
	case "borrowing":
		os.Exit(9)
	}
	infos, err := host.Driver().Devices()
	if a.kind == "odd-name" {
		infos[0].Name, infos[0].DriverVersion = oddName, oddName
		return infos, err
	}
	return append(infos, driver.Info{Name: "Second", UUID: "second"}), err
}

func (a acme) Open(index int) (driver.Device, error) {
	if a.kind == "hang" && index == 0 {
		time.Sleep(time.Hour)
	}
	return host.Driver().Open(0)
}

// unprivileged runs a program without the capabilities that free root from modes and limits.
func unprivileged() {
	runtime.LockOSThread() // capabilities belong to a thread
	path, err := exec.LookPath(os.Args[1])
	if os.Geteuid() == 0 {
		for _, capability := range []uintptr{unix.CAP_DAC_OVERRIDE, unix.CAP_IPC_LOCK} {
			err = errors.Join(err, unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0))
		}
		err = errors.Join(err, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	}
	if err == nil {
		err = unix.Exec(path, os.Args[1:], os.Environ())
	}
	panic(err)
}
