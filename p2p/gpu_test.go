//go:build cgo && cuda && maca

package p2p_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	_ "github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/sim"
	"github.com/halyard/halyard/p2p"
)

var (
	cuda, cudaVMM = memory{"cuda", device.DeviceMemory}, memory{"cuda", device.ShareableMemory}
	maca, macaVMM = memory{"maca", device.DeviceMemory}, memory{"maca", device.ShareableMemory}

	cudaOverTCP   = setup{"cuda on tcp", overTCP, cuda, cuda, p2p.Sockets}
	cudaOverRings = setup{"cuda on rings", overRings, cuda, cudaVMM, p2p.Rings}
	cudaOverIPC   = setup{"cuda by ipc", asIfApart, cuda, cuda, p2p.IPC}
	cudaMapped    = setup{"cuda mapped", asIfApart, cuda, cudaVMM, p2p.Mapped}
)

// Report 16: the host faults on a simulated device's addresses, so all of the suite tests it.
func init() {
	prepareBackends, watchBackends = sim.Install, watchSimulators
	apart := []setup{
		cudaOverTCP, cudaOverIPC, cudaMapped,
		{"maca by ipc", asIfApart, macaVMM, maca, p2p.IPC},
		{"cuda to maca on shm", asIfApart, cuda, macaVMM, p2p.Rings},
	}
	apartSetups = append(apartSetups, apart...)
	setups = append(append(setups, apart...), cudaOverRings,
		setup{"maca on tcp", overTCP, maca, macaVMM, p2p.Sockets},
		setup{"maca mapped", asIfApart, maca, macaVMM, p2p.Mapped},
		setup{"cuda to maca on tcp", overTCP, cuda, maca, p2p.Sockets},
		setup{"host to cuda in one process", p2p.Options{}, goSlice, cuda, p2p.SameProcess},
		setup{"maca to host mapped", asIfApart, maca, shareable, p2p.Mapped},
	)
}

// watchSimulators fails the test if a simulator ends up with more than it has now, or has seen a rule broken.
func watchSimulators(t *testing.T) {
	for _, backend := range []string{"cuda", "maca"} {
		must(device.List(backend))(t)
		simulator := must(sim.Control(backend))(t)
		live := func() map[string]int {
			counts := simulator.Live()
			delete(counts, "context") // MACA keeps one for each device that was ever used
			return counts
		}
		before, forgiven := live(), len(simulator.Violations())
		t.Cleanup(func() {
			assert.Equal(t, before, live())
			assert.Empty(t, simulator.Violations()[forgiven:])
		})
	}
}
