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

// Watch is [WatchBackend] for the backends that are always installed, which the test must import.
func Watch(t *testing.T) {
	for _, b := range backends {
		if b.always {
			WatchBackend(t, b.driver.name)
		}
	}
}

// WatchBackend installs the simulators and returns the backend's. It fails the test if that
// ends up with other resources than it has now, or has recorded a new violation.
func WatchBackend(t *testing.T, backend string) *Simulator {
	require.NoError(t, Install(backend))
	_, err := device.List(backend)
	require.NoError(t, err)
	s, err := Control(backend)
	require.NoError(t, err)
	before := s.Live()
	s.AcceptViolations()
	t.Cleanup(func() {
		assert.Equal(t, before, s.Live())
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
