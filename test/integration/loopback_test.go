//go:build integration

package integration

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

// Rank 0 listens on all interfaces, and so may reach itself by the other IP version.
func TestRanksThatComeOverLoopbackShareOneAddress(t *testing.T) {
	if !isolated(t) {
		return
	}
	hosts := make([]netip.Addr, 2)
	testutil.All(t, 2, func(rank int) error {
		g, err := job.Join(t.Context(), job.Options{Rank: rank, Size: 2, Address: []string{"0.0.0.0", "127.0.0.1"}[rank], Secret: "s", Apart: true})
		if err != nil {
			return err
		}
		hosts[rank] = g.Host()
		return errors.Join(g.Barrier(t.Context()), g.Close())
	})
	assert.Equal(t, hosts[1], hosts[0])
}
