// Package host is the CPU as a device. Importing it registers the backend "host".
//
// Its physical memory is sealed memfds and its mappings are mmap, so it needs no
// privilege, no locked memory and no room in /dev/shm. Each stream is a goroutine.
package host

import (
	"bufio"
	"os"
	"strings"
	"sync"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/sys"
)

// Name is the backend's name.
const Name = "host"

func init() { driver.Register(Driver()) }

// Driver returns the backend, so that another driver can wrap it.
func Driver() driver.Driver { return backend{} }

type backend struct{}

func (backend) Name() string { return Name }

func (backend) Devices() ([]driver.Info, error) {
	_, total := sys.Memory()
	uuid := strings.TrimSuffix("CPU-"+sys.BootID(), "-")
	return []driver.Info{{Name: cpuName(), UUID: uuid, Memory: total, HostAccessible: true}}, nil
}

func cpuName() string {
	file, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return "CPU"
	}
	defer sys.CloseFiles(file)
	for lines := bufio.NewScanner(file); lines.Scan() && lines.Text() != ""; {
		if key, value, _ := strings.Cut(lines.Text(), ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return "CPU"
}

func (backend) Open(int) (driver.Device, error) {
	return &cpu{dmabuf: probeUdmabuf(), mappings: map[driver.Address]mapping{}}, nil
}

// cpu is the open device.
type cpu struct {
	dmabuf driver.Support

	streams   table[driver.Stream, *stream]
	events    table[driver.Event, *event]
	physicals table[driver.Physical, *memory]

	mu       sync.Mutex
	mappings map[driver.Address]mapping
}

var _ interface {
	driver.Device
	driver.HostRegistrar
	driver.RangeExporter
	driver.VMM
	driver.StreamValues
	driver.EventSleeper
} = (*cpu)(nil)

func (c *cpu) Supports(capability driver.Capability) driver.Support {
	switch capability {
	case driver.CapHostRegister, driver.CapVMM, driver.CapManagedMemory, driver.CapStreamValues, driver.CapRemoteWriteFlush:
		return driver.Support{Supported: true}
	case driver.CapDMABuf:
		return c.dmabuf
	case driver.CapMulticast:
		return driver.Support{Reason: "a CPU has no address that writes to several memories at once"}
	case driver.CapFabric:
		return driver.Support{Reason: "a CPU cannot map the memory of another machine"}
	case driver.CapIPC:
		return driver.Support{Reason: "a CPU has no IPC handles; processes share its shareable memory (vmm)"}
	case driver.CapPeerAccess:
		return driver.Support{Reason: "the CPU is the backend's only device"}
	case driver.CapKernels:
		return driver.Support{Reason: "a CPU runs Go; queue a host function"}
	case driver.CapGraphs:
		return driver.Support{Reason: "a CPU has no cost of launching to save"}
	case driver.CapBatchCopy:
		return driver.Support{Reason: "a CPU has no crossing to save; a batch is queued piece by piece"}
	default:
		return driver.Support{}
	}
}

func (*cpu) FreeMemory() (int, error) {
	free, _ := sys.Memory()
	return free, nil
}

func (*cpu) Close() error { return nil }
