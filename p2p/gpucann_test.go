//go:build cgo && gpu && integration

package p2p_test

import (
	"testing"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
)

// These add Ascend to the suite. They replace what gpu_test.go sets, which is an earlier file.
func init() {
	plain, virtual := memory{cann.Name, device.DeviceMemory}, memory{cann.Name, device.ShareableMemory}
	prepareBackends = func() error { return sim.Install(cann.Name) }
	watchBackends = func(t *testing.T) {
		sim.Watch(t)
		sim.WatchBackend(t, cann.Name)
	}
	apart := []setup{
		{"cann by ipc", asIfApart, plain, plain, p2p.IPC},
		{"cann mapped", asIfApart, plain, virtual, p2p.Mapped},
		{"cann on tcp", overTCP, plain, virtual, p2p.Sockets},
	}
	apartSetups, setups = append(apartSetups, apart...), append(setups, apart...)
}
