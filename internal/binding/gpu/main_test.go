//go:build cgo && gpu

package gpu_test

import (
	"bytes"
	"log"
	"strings"
	"testing"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	_ "github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestMain(m *testing.M) {
	if err := sim.Install(); err != nil {
		log.Fatal(err)
	}
	testutil.Main(m, testutil.Programs{"sweep": sweep, "import": importAndFill})
}

var vendors = []string{"cuda", "maca"}

// Codes that both vendors share.
const (
	outOfMemory    = 2
	illegalState   = 401
	illegalAddress = 700
	notPermitted   = 800
	notReady       = 802
)

// rig is one vendor's simulator, watched for leaks and violations.
type rig struct {
	*sim.Simulator
	t       *testing.T
	backend string
}

func newRig(t *testing.T, backend string) *rig { return &rig{sim.WatchBackend(t, backend), t, backend} }

func forVendors(t *testing.T, test func(t *testing.T, r *rig)) {
	for _, backend := range vendors {
		t.Run(backend, func(t *testing.T) { test(t, newRig(t, backend)) })
	}
}

// forVendorsWith is forVendors on simulators with those settings.
func forVendorsWith(t *testing.T, settings string, test func(t *testing.T, r *rig)) {
	for _, backend := range vendors {
		t.Run(backend, func(t *testing.T) {
			if testutil.Apart(t, strings.Fields(strings.ReplaceAll(settings, "PREFIX", prefix(backend)))...) {
				test(t, newRig(t, backend))
			}
		})
	}
}

func prefix(backend string) string { return map[string]string{"cuda": "cu", "maca": "mc"}[backend] }

// symbol gives a name that both vendors share its prefix.
func (r *rig) symbol(name string) string { return prefix(r.backend) + name }

func (r *rig) open(index int) *device.Device {
	return testutil.Made(device.Open(r.backend, index, device.Options{}))(r.t)
}

func (r *rig) alloc(dev *device.Device, kind device.MemoryKind, size int) device.Span {
	return testutil.Made(dev.Alloc(kind, size))(r.t).Span()
}

// count returns how often the symbol was called since the record began.
func (r *rig) count(symbol string) (calls int) {
	for _, call := range r.Calls() {
		if call == symbol {
			calls++
		}
	}
	return calls
}

func repeat(value byte, count int) []byte { return bytes.Repeat([]byte{value}, count) }
