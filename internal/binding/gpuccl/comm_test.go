//go:build cgo && gpu

package gpuccl_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestTwoRanksOnOneGPUAreRefusedBeforeTheCall(t *testing.T) {
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) {
			r := newRig(t, m, 3, 0, 3)
			r.Trace()
			_, failures := r.try(t.Context())
			assert.Contains(t, testutil.SameError(t, failures, errs.ErrInvalidArgument), "ranks 0 and 2 are both on device "+r.devices[0].Info().UUID)
			assert.False(t, slices.ContainsFunc(r.Calls(), func(call string) bool { return strings.HasPrefix(call, m.library()) }))
		})
	}
}

func TestOneProcessDrivesEveryDevice(t *testing.T) {
	for _, m := range []mode{nccl, mccl} {
		t.Run(string(m), func(t *testing.T) {
			newRig(t, m, 0)
			ranks, err := halyard.InitAll(t.Context(), halyard.Options{Backend: m.backend()})
			require.NoError(t, err)
			require.Len(t, ranks, 8)
			testutil.All(t, len(ranks), func(rank int) error {
				assert.Equal(t, m.library(), ranks[rank].Comm.Library())
				return errors.Join(verifyOnDevice(t.Context(), ranks[rank].Comm, everyCollective()...), ranks[rank].Close())
			})
		})
	}
}

func TestASplitOutlivesItsParent(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		parts := make([]*ccl.Comm, len(comms))
		all(t, comms, func(c *ccl.Comm) (err error) {
			parts[c.Rank()], err = c.Split(t.Context(), c.Rank()%2, -c.Rank())
			return err
		})
		defer closeTogether(t, parts)
		comms[0].Abort(nil)
		assert.Equal(t, []int{1, 2, 1, 0}, []int{parts[0].Rank(), parts[0].Size(), parts[1].Size(), parts[2].Rank()})
		requireUsable(t, parts)
	})
}

func TestAMessageMayPrecedeTheCollectiveOfItsGroup(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		got := make([]int32, 2)
		all(t, comms, func(c *ccl.Comm) error {
			total := []int32{1}
			if c.Rank() == 0 {
				return c.Group(t.Context(), nil, func(g *ccl.Group) {
					g.AllReduce(device.SpanOf(total), device.SpanOf(got[:1]), ccl.Int32, ccl.Sum)
					g.Send(device.SpanOf([]int32{42}), ccl.Int32, 1)
				})
			}
			var err error
			if c.Rank() == 1 {
				err = ccl.Recv(t.Context(), c, got[1:], 0)
			}
			return errors.Join(err, ccl.AllReduce(t.Context(), c, total, total, ccl.Sum))
		})
		assert.Equal(t, []int32{3, 42}, got)
	})
}

func TestRanksThatCloseTogetherFinalizeAndDestroy(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		// On a busy machine the ranks may miss each other, and then all of them abort.
		for try := 0; try == 0 || r.count("CommAbort") > 0 && try < 20; try++ {
			comms := r.connect()
			r.Trace()
			closeTogether(t, comms)
			assert.Contains(t, []int{0, len(comms)}, r.count("CommDestroy"))
		}
		assert.Equal(t, []int{3, 3, 0}, []int{r.count("CommFinalize"), r.count("CommDestroy"), r.count("CommAbort")})
	})
}

func TestCloseWaitsForNoOtherRank(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		require.NoError(t, comms[1].Close())
		assert.Equal(t, 2, r.Live()["communicator"])
		got := []int32{0}
		all(t, []*ccl.Comm{comms[0], comms[2]}, func(c *ccl.Comm) error {
			if c.Rank() == 0 {
				return ccl.Send(t.Context(), c, []int32{5}, 2)
			}
			return ccl.Recv(t.Context(), c, got, 0)
		})
		assert.Equal(t, []int32{5}, got, "the others can still reach each other")
		testutil.Refused(t, comms[0].Barrier(t.Context(), nil), errs.ErrPeerLost, "rank 1: has closed the communicator")
	})
}
