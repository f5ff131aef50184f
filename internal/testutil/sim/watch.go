package sim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/job"
)

// Watch is [WatchBackend] for both GPU backends, which the test must import.
func Watch(t *testing.T) {
	WatchBackend(t, "cuda")
	WatchBackend(t, "maca")
}

// WatchBackend installs the simulators and returns the backend's. It fails the test if that
// ends up with other resources than it has now, or has recorded a new violation.
func WatchBackend(t *testing.T, backend string) *Simulator {
	require.NoError(t, Install())
	_, err := device.List(backend)
	require.NoError(t, err)
	s, err := Control(backend)
	require.NoError(t, err)
	live := func() map[string]int {
		counts := s.Live()
		if backend == "maca" {
			delete(counts, "context") // it keeps one for each device that was ever used
		}
		return counts
	}
	before := live()
	s.AcceptViolations()
	t.Cleanup(func() {
		assert.Equal(t, before, live())
		assert.Empty(t, s.Violations()[s.accepted:])
	})
	return s
}

// AcceptViolations keeps the violations so far from failing the test that watches s.
func (s *Simulator) AcceptViolations() { s.accepted = len(s.Violations()) }

// Holdings describes what this process holds, for a fault sweep to compare. It is collective:
// it counts between two barriers, when no descriptor is passing through rank 0.
func (s *Simulator) Holdings(ctx context.Context, group *job.Group) (string, error) {
	barrierErr := group.Barrier(ctx)
	descriptors, err := os.ReadDir("/proc/self/fd")
	maps, mapsErr := os.ReadFile("/proc/self/maps")
	held := fmt.Sprintf("%v, %d descriptors, %d shared mappings and violations %q",
		s.Live(), len(descriptors), strings.Count(string(maps), "memfd:"), s.Violations())
	return held, errors.Join(barrierErr, err, mapsErr, group.Barrier(ctx))
}

// CheckHoldings fails unless [Simulator.Holdings] is as it was before.
func (s *Simulator) CheckHoldings(ctx context.Context, group *job.Group, before string) error {
	after, err := s.Holdings(ctx, group)
	if err == nil && after != before {
		return fmt.Errorf("held %s, and now %s", before, after)
	}
	return err
}
