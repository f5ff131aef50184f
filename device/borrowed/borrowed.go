// Package borrowed has the backends of vendors that ship their driver under NVIDIA's or AMD's names.
// Importing it registers "corex" (Iluvatar), "ppu" (T-Head), "kunlun" (Kunlunxin) and "dcu" (Hygon),
// and keeps the backends cuda and hip from taking those libraries for their own.
//
// They need cgo and the build tag gpu. No header of theirs is public, so each has only what the borrowed
// interface promises and a trial confirms, and asks for no device attribute.
package borrowed

import (
	"slices"

	"github.com/halyard/halyard/device/driver"
)

// The backends' names.
const (
	CoreX  = "corex"
	PPU    = "ppu"
	Kunlun = "kunlun"
	DCU    = "dcu"
)

var backends = []driver.Driver{
	withCUDA(CoreX, "HALYARD_COREX_LIBRARY", []string{"$COREX_HOME", "/usr/local/corex"}, driver.System{
		Vendor: "Iluvatar", PCIVendor: 0x1e3e, Companion: "libixthunk.so*", Visible: []string{"CUDA_VISIBLE_DEVICES"}, TensorDevice: "cuda",
	}),
	withCUDA(PPU, "HALYARD_PPU_LIBRARY", []string{"$PPU_SDK/CUDA_SDK", "/usr/local/PPU_SDK/CUDA_SDK"}, driver.System{
		Vendor: "T-Head", PCIVendor: 0x1ded, Companion: "libhggc*", Visible: []string{"CUDA_VISIBLE_DEVICES"}, TensorDevice: "cuda",
	}),
	withCUDA(Kunlun, "HALYARD_KUNLUN_LIBRARY", []string{"/usr/local/xpu"}, driver.System{
		Vendor: "Kunlunxin", PCIVendor: 0x1d22, Companion: "libxpucuda.so*", Visible: []string{"CUDA_VISIBLE_DEVICES"}, TensorDevice: "cuda",
	}),
	withHIP(DCU, "HALYARD_DCU_LIBRARY", []string{"$DTKROOT", "/opt/dtk"}, driver.System{
		Vendor: "Hygon", PCIVendor: 0x1d94, Companion: "libgalaxyhip.so*", Visible: []string{"HIP_VISIBLE_DEVICES"}, TensorDevice: "rocm",
	}),
}

func init() {
	for _, backend := range backends {
		driver.Register(backend)
	}
}

// Driver returns the backend of that name, so that another driver can wrap it, or nil.
func Driver(name string) driver.Driver {
	if i := slices.IndexFunc(backends, func(d driver.Driver) bool { return d.Name() == name }); i >= 0 {
		return backends[i]
	}
	return nil
}
