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
	"crash-late": func(_ *server.Server, gpus []*nvmlmock.GPU) { gpus[0].GetNameFunc = nil },
}

// acme is an outside backend of CPUs. Its first device has an odd name, or hangs when it is opened.
type acme struct{ kind string }

func (acme) Name() string { return "acme" }

func (a acme) Devices() ([]driver.Info, error) {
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
