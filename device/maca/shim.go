//go:build cgo && maca

package maca

import (
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/dl"
	"github.com/halyard/halyard/internal/gpu"
)

const shimVersion = 1

// shim is libhalyard_maca.so. Each of its numbers is a 64-bit symbol, which is
// absent if the SDK that it was built against has no such name.
type shim struct {
	*dl.Library
	lacks string
}

func openShim() (*shim, error) {
	search := dl.Search{Variable: "HALYARD_MACA_SHIM", File: "libhalyard_maca.so"}
	if program, err := os.Executable(); err == nil {
		search.Folders = []string{filepath.Dir(program), filepath.Join(filepath.Dir(program), "..", "lib")}
	}
	library, err := search.Open()
	if err != nil {
		return nil, err
	}
	s := &shim{Library: library}
	if version := s.number("version"); version != shimVersion {
		return nil, fmt.Errorf("%s has version %d, not %d", library.Path, version, shimVersion)
	}
	return s, nil
}

func (s *shim) symbol(name string) uintptr {
	address := s.Symbol("halyard_maca_" + name)
	if address == 0 {
		s.lacks = name
	}
	return address
}

func (s *shim) number(name string) int {
	if address := s.symbol(name); address != 0 {
		return int(*(*int64)(unsafe.Add(nil, address)))
	}
	return 0
}

// constants guesses no number: what needs one that the shim does not give stays off.
func constants() gpu.Constants {
	c := gpu.Constants{
		Off:        map[driver.Capability]string{driver.CapKernels: "Halyard loads no MACA kernels"},
		Attributes: map[driver.Capability][]int{},
	}
	s, err := openShim()
	for capability, read := range map[driver.Capability]func(){
		driver.CapManagedMemory: func() { c.ManagedFlags = s.number("attach_global") },
		driver.CapIPC:           func() { c.IPCFlags = s.number("ipc_lazy_peer_access") },
		driver.CapStreamValues: func() {
			c.WaitFlags, c.WriteFlags = s.number("wait_at_least"), s.number("write_default")
			c.Overrides = map[string]uintptr{"wait_value": s.symbol("wait_value"), "write_value": s.symbol("write_value")}
			c.Attributes[driver.CapStreamValues] = []int{s.number("attribute_stream_values")}
		},
		driver.CapMulticast: func() {
			c.Attributes[driver.CapMulticast] = []int{s.number("attribute_multicast")}
			c.MulticastGranularityOption = s.number("multicast_granularity")
			c.Team = gpu.TeamLayout{
				Bytes: s.number("team_bytes"), DevicesAt: s.number("team_devices_at"),
				SizeAt: s.number("team_size_at"), HandleTypesAt: s.number("team_handle_types_at"),
			}
		},
	} {
		if err != nil {
			c.Off[capability] = fmt.Sprintf("needs numbers from MetaX's headers; run make maca-shim where the SDK is: %v", err)
			continue
		}
		s.lacks = ""
		if read(); s.lacks != "" {
			c.Off[capability] = fmt.Sprintf("the SDK that %s was built against does not have it; run make maca-shim with a newer one", s.Path)
		}
	}
	return c
}
