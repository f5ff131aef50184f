//go:build cgo && gpu && integration

package rma_test

import (
	"testing"

	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// These add Ascend to the suite. They follow what gpu_test.go sets, which is an earlier file.
func init() {
	watchBackends = func(t *testing.T) {
		sim.Watch(t)
		sim.WatchBackend(t, cann.Name)
	}
	layouts = append(layouts,
		layout{"cann flat", []string{"cann", "cann", "cann"}, "", true},
		layout{"cann beside others", []string{"cann/plain", "cuda", "cann/slice"}, "", false},
	)
}
