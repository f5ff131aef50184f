package inventory

import (
	"slices"

	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/maca"
)

// vendor is what a vendor's cards need from the system before its backend can use them.
type vendor struct {
	name, backend string
	module        string // of the kernel
	visible       string // the variable that hides cards
	// Under /dev: the nodes that every process needs, and a pattern for those of single cards.
	controlNodes []string
	cardNodes    string
	// makeNodes says how to get nodes that are missing.
	makeNodes string
}

var nvidia = vendor{
	name: "NVIDIA", backend: cuda.Name, module: "nvidia", visible: "CUDA_VISIBLE_DEVICES",
	controlNodes: []string{"nvidiactl", "nvidia-uvm"}, cardNodes: "nvidia[0-9]*",
	makeNodes: "start a container with its GPUs (docker run --gpus all); on a host, run nvidia-modprobe -u -c 0",
}

var vendors = []vendor{nvidia, {
	name: "MetaX", backend: maca.Name, module: "metax", visible: "MACA_VISIBLE_DEVICES",
	controlNodes: []string{"mxcd"}, cardNodes: "dri/renderD*",
	makeNodes: "start a container with --device /dev/mxcd --device /dev/dri; on a host, reload the metax module",
}}

func vendorFor(backend string) (v vendor, known bool) {
	if i := slices.IndexFunc(vendors, func(v vendor) bool { return v.backend == backend }); i >= 0 {
		return vendors[i], true
	}
	return vendor{}, false
}
