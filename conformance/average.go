package conformance

import (
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/verify/workload"
)

func (g rig) tryAverages(count int) {
	types := workload.Types
	if !g.comm.Supports(ccl.CapFP8).Supported {
		types = slices.DeleteFunc(slices.Clone(types), workload.IsFP8)
	}
	for _, t := range workload.Averages(types, count, g.comm.Size()-1) {
		g.try(t)
	}
}

// averageExtremes has sums that overflow the type, and averages that do not.
func averageExtremes(r *rank) {
	g := r.rig(r.comm(), smallRoom)
	g.tryAverages(fewElements)
	g.on(r.stream()).tryAverages(fewElements)
}

// averageAlone has one element more than divides among a GPU's blocks. A library may
// have a path of its own for one rank.
func averageAlone(r *rank) { r.rig(r.comm(), block).tryAverages(4097) }
