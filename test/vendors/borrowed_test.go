//go:build cgo && gpu

package vendors

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestALibraryUnderABorrowedNameHasItsOwnBackendAndNoOther(t *testing.T) {
	for _, c := range []struct{ backend, vendor, lender, variable, file, library, lenderLibrary string }{
		{"corex", "Iluvatar", "cuda", "HALYARD_CUDA_LIBRARY", "libcuda.so.1", "ixccl", "nccl"},
		{"ppu", "T-Head", "cuda", "HALYARD_CUDA_LIBRARY", "libcuda.so.1", "ppuccl", "nccl"},
		{"kunlun", "Kunlunxin", "cuda", "HALYARD_CUDA_LIBRARY", "libcuda.so.1", "", ""},
		{"dcu", "Hygon", "hip", "HALYARD_HIP_LIBRARY", "libamdhip64.so", "dcuccl", "rccl"},
	} {
		t.Run(c.backend, func(t *testing.T) {
			folder := filepath.Join(sim.Dir(), c.backend)
			onPath := surveyOf(t, only(), "LD_LIBRARY_PATH="+folder)
			for _, found := range []findings{onPath, surveyOf(t, only(), c.variable+"="+filepath.Join(folder, c.file))} {
				assert.Equal(t, []string{c.backend}, found.working())
				assert.Equal(t, c.backend, found.Chosen)
				assert.Contains(t, found.Backends[c.lender].Reason, "is from "+c.vendor)
				assert.False(t, found.Backends[c.lender].Broken)
				assert.Contains(t, found.Backends[c.backend].Off["vmm"], "no public header of "+c.vendor)
			}
			if c.library != "" {
				assert.Empty(t, onPath.Libraries[c.library].Reason)
				assert.Contains(t, onPath.Libraries[c.lenderLibrary].Reason, "is from "+c.vendor)
			}
		})
	}
}

func TestTheLendersOwnLibrariesStayTheirs(t *testing.T) {
	found := surveyOf(t, only(), "LD_LIBRARY_PATH="+sim.Dir(), "CUDA_VISIBLE_DEVICES=0", "MUSA_VISIBLE_DEVICES=0", "MACA_VISIBLE_DEVICES=0")
	assert.Equal(t, "cuda", found.Chosen)
	assert.Subset(t, found.working(), []string{"cuda", "hip", "maca", "musa"})
	for _, name := range []string{"corex", "ppu", "kunlun", "dcu"} {
		assert.NotEmpty(t, found.Backends[name].Reason, name)
		assert.False(t, found.Backends[name].Broken, name)
	}
	for _, name := range []string{"nccl", "rccl", "mccl", "musaccl"} {
		assert.Empty(t, found.Libraries[name].Reason, name)
	}
	for _, name := range []string{"ixccl", "ppuccl", "dcuccl"} {
		assert.NotEmpty(t, found.Libraries[name].Reason, name)
	}
}

func TestTwoLibrariesOfOneNameEachGetTheirBackend(t *testing.T) {
	assert.Equal(t, []string{"corex", "cuda"}, surveyOf(t, only("cuda", "corex")).working())
}

func TestALibraryWithNoSignBelongsToTheBackendThatNamesIt(t *testing.T) {
	for _, named := range []string{filepath.Join(sim.Dir(), "libcuda.so.1"), "libcuda.so.1"} {
		found := surveyOf(t, only(), "LD_LIBRARY_PATH="+sim.Dir(), "HALYARD_COREX_LIBRARY="+named)
		assert.Contains(t, found.working(), "corex")
		assert.Contains(t, found.Backends["cuda"].Reason, "use backend corex")
	}
}

func TestABrokenBackendHidesNoWorkingOneButIsNotPassedOverForTheCPU(t *testing.T) {
	const broken = "HALYARD_CUDA_LIBRARY=/nowhere.so"
	assert.Equal(t, "maca", surveyOf(t, only("hip", "maca"), broken).Chosen)
	alone := surveyOf(t, only(), broken)
	assert.Equal(t, "cuda", alone.Chosen)
	assert.False(t, alone.Backends["corex"].Broken, "it is the lender's to report")
	assert.True(t, surveyOf(t, only(), "HALYARD_COREX_LIBRARY=/nowhere.so").Backends["corex"].Broken)
}

func TestMooreThreadsVirtualMemoryNeedsItsShim(t *testing.T) {
	assert.True(t, surveyOf(t, only("musa")).Backends["musa"].On["vmm"])
	assert.Contains(t, surveyOf(t, only("musa"), "HALYARD_MUSA_SHIM=").Backends["musa"].Off["vmm"], "run devinfo abi --backend musa")
}
