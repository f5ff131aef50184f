package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// backend describes the simulated libraries of one vendor. Its collective library keeps its
// state in its driver.
type backend struct {
	driver, collectives, shim file
	visible                   []string // the variables that hide its devices
	cleared                   []string // other variables that would change it
	always                    bool     // installed without being asked for
	blockingSetUp             bool
}

// file is a library, with its name in Halyard and the variable that points to it.
type file struct{ name, variable, path string }

var (
	cudaVisible = []string{"CUDA_VISIBLE_DEVICES"}
	hipVisible  = []string{"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}
)

var backends = []backend{
	{
		driver:      file{"cuda", "HALYARD_CUDA_LIBRARY", "libcuda.so.1"},
		collectives: file{"nccl", "HALYARD_NCCL_LIBRARY", "libnccl.so.2"},
		visible:     cudaVisible, cleared: []string{"CUDA_DEVICE_MAX_CONNECTIONS"}, always: true,
	},
	{
		driver:      file{"maca", "HALYARD_MACA_LIBRARY", "libmcruntime.so"},
		collectives: file{"mccl", "HALYARD_MCCL_LIBRARY", "libmccl.so"},
		shim:        file{"", "HALYARD_MACA_SHIM", "libhalyard_maca.so"},
		visible:     []string{"MACA_VISIBLE_DEVICES"}, always: true, blockingSetUp: true,
	},
	{
		driver:      file{"hip", "HALYARD_HIP_LIBRARY", "libamdhip64.so.7"},
		collectives: file{"rccl", "HALYARD_RCCL_LIBRARY", "librccl.so.1"},
		visible:     hipVisible, cleared: []string{"GPU_MAX_HW_QUEUES"},
	},
	{
		driver:      file{"musa", "HALYARD_MUSA_LIBRARY", "libmusa.so.1"},
		collectives: file{"musaccl", "HALYARD_MUSACCL_LIBRARY", "libmccl.so.2"},
		shim:        file{"", "HALYARD_MUSA_SHIM", "libhalyard_musa.so"},
		visible:     []string{"MUSA_VISIBLE_DEVICES", "MTHREADS_VISIBLE_DEVICES"}, blockingSetUp: true,
	},
	{
		driver:      file{"corex", "HALYARD_COREX_LIBRARY", "corex/libcuda.so.1"},
		collectives: file{"ixccl", "HALYARD_IXCCL_LIBRARY", "corex/libnccl.so.2"},
		visible:     cudaVisible, blockingSetUp: true,
	},
	{
		driver:      file{"ppu", "HALYARD_PPU_LIBRARY", "ppu/libcuda.so.1"},
		collectives: file{"ppuccl", "HALYARD_PPUCCL_LIBRARY", "ppu/libnccl.so.2"},
		visible:     cudaVisible, blockingSetUp: true,
	},
	{driver: file{"kunlun", "HALYARD_KUNLUN_LIBRARY", "kunlun/libcuda.so.1"}, visible: cudaVisible},
	{
		driver:      file{"dcu", "HALYARD_DCU_LIBRARY", "dcu/libamdhip64.so"},
		collectives: file{"dcuccl", "HALYARD_DCUCCL_LIBRARY", "dcu/librccl.so.1"},
		visible:     hipVisible, cleared: []string{"GPU_MAX_HW_QUEUES"}, blockingSetUp: true,
	},
	{
		driver:      file{"cann", "HALYARD_CANN_LIBRARY", "libascendcl.so"},
		collectives: file{"hccl", "HALYARD_HCCL_LIBRARY", "libhccl.so"},
		visible:     []string{"ASCEND_RT_VISIBLE_DEVICES"}, blockingSetUp: true,
	},
}

// find takes the name of a backend or of its collective library.
func find(name string) (backend, error) {
	index := slices.IndexFunc(backends, func(b backend) bool { return b.driver.name == name || b.collectives.name == name })
	if index < 0 || name == "" {
		return backend{}, fmt.Errorf("the backend %q has no simulator", name)
	}
	return backends[index], nil
}

func (b backend) files() []file {
	return slices.DeleteFunc([]file{b.driver, b.collectives, b.shim}, func(f file) bool { return f.path == "" })
}

// allDevices lists more devices than a simulator has by default; the first that it lacks ends the list.
const allDevices = "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

// Env returns the settings that point a child process at these backends' simulators, which
// [Install] must have built. They undo an empty variable by which this process hides the real
// devices. It panics on a name that has no simulator.
func Env(names ...string) []string {
	var settings []string
	for _, name := range names {
		b, err := find(name)
		if err != nil {
			panic(err)
		}
		for _, f := range b.files() {
			settings = append(settings, f.variable+"="+filepath.Join(Dir(), f.path))
		}
		for _, variable := range b.visible {
			if value, set := os.LookupEnv(variable); set && value == "" {
				settings = append(settings, variable+"="+allDevices)
			}
		}
	}
	return settings
}
