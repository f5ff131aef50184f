//go:build cgo && gpu

package gpu_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

// pair returns a device that can bind at once: the other of its team has been added.
func (r *rig) pair() (*device.Device, *device.Multicast, *device.SymPhys) {
	dev := r.open(0)
	object := testutil.Made(dev.SymMulticastCreate(2, dev.Granularity()))(r.t)
	testutil.Made(r.open(1).SymMulticastImport(object.Handle()))(r.t)
	return dev, object, testutil.Made(dev.SymPhysAlloc(r.alloc(dev, device.ShareableMemory, 1)))(r.t)
}

func TestAFailedBindLeavesNothingThatItMade(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev, object, memory := r.pair()
		before := r.Live()
		for index := range 4 { // bind, reserve, map and set access
			r.FailAt(illegalState, index)
			require.Error(t, testutil.Failure(dev.SymMulticastBind(t.Context(), object, memory)))
			assert.Equal(t, before, r.Live(), "%v", r.Fired())
		}
		r.FailAt(illegalState, 4)
		mapping := testutil.Made(dev.SymMulticastBind(t.Context(), object, memory))(t)
		require.Empty(t, r.Fired(), "a bind has more steps than were tried")
		r.FailAt(illegalState)
		testutil.Refused(t, dev.Copy(device.SpanOf([]byte{0}), mapping.Span().Slice(0, 1)), errs.ErrInvalidArgument, "only be written")
		testutil.Refused(t, testutil.Made(dev.NewStream())(t).WaitValue(mapping.Span().Slice(0, 8), 0), errs.ErrInvalidArgument, "only be written")
		testutil.Refused(t, testutil.Failure(dev.SymPhysAlloc(mapping.Span())), errs.ErrInvalidArgument, "no memory of its own")
	})
}

func TestAFailedBindWhoseUndoFailsLeavesNothingAfterClose(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		for step := 1; step < 4; step++ {
			for undo := range step {
				dev, object, memory := r.pair()
				want := r.Live()
				r.FailAt(illegalState, step, step+1+undo)
				require.ErrorContains(t, testutil.Failure(dev.SymMulticastBind(t.Context(), object, memory)), "undoing that")
				require.Len(t, r.Fired(), 2)
				require.NoError(t, object.Close())
				want["handle"]--
				want["descriptor"]--
				assert.Equal(t, want, r.Live(), "%v", r.Fired())
			}
		}
	})
}

func TestABindThatTheDriverHoldsUpCanBeCancelled(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		object := testutil.Made(dev.SymMulticastCreate(2, dev.Granularity()))(t)
		memory := testutil.Made(dev.SymPhysAlloc(r.alloc(dev, device.ShareableMemory, 1)))(t)
		r.Trace()
		require.ErrorIs(t, testutil.Failure(dev.SymMulticastBind(testutil.Soon(t), object, memory)), context.DeadlineExceeded)
		testutil.Made(r.open(1).SymMulticastImport(object.Handle()))(t)
		require.Eventually(t, func() bool { return r.count(r.symbol("MulticastUnbind")) == 1 && r.Live()["binding"] == 0 }, time.Minute, time.Millisecond)
	})
}

// team is goroutine ranks with a device each.
type team struct {
	*rig
	groups  []*job.Group
	devices []*device.Device
}

func (r *rig) team(size int) *team {
	team := &team{rig: r, groups: testutil.Groups(r.t, size)}
	for rank := range size {
		team.devices = append(team.devices, r.open(rank))
	}
	return team
}

func (team *team) alloc(mode symmem.MulticastMode) ([]*symmem.Memory, []error) {
	memories := make([]*symmem.Memory, len(team.groups))
	return memories, testutil.Each(len(memories), func(rank int) (err error) {
		memories[rank], err = symmem.Alloc(team.t.Context(), team.groups[rank], team.devices[rank], 64, symmem.Options{Multicast: mode})
		if err == nil {
			testutil.Closing(team.t, memories[rank])
		}
		return err
	})
}

// whyNoMulticast makes a memory, and returns the one answer of all ranks.
func (team *team) whyNoMulticast() (string, []*symmem.Memory) {
	memories, results := team.alloc(symmem.MulticastAuto)
	require.NoError(team.t, errors.Join(results...))
	for _, m := range memories {
		require.Equal(team.t, memories[0].MulticastSupported(), m.MulticastSupported())
	}
	return memories[0].MulticastSupported().Reason, memories
}

func TestNoRankBindsAfterAnotherFailedToAdd(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		team := r.team(3)
		r.FailOnce(illegalState, r.symbol("MulticastAddDevice"))
		reason, _ := team.whyNoMulticast()
		assert.Contains(t, reason, "MulticastAddDevice failed")
		assert.Zero(t, r.count(r.symbol("MulticastBindMem")))
	})
}

func TestMulticastThatIsAdvertisedAndThenRefused(t *testing.T) {
	forVendorsWith(t, "HALYARD_SIM_REFUSE=PREFIXMulticastBindMem=401", func(t *testing.T, r *rig) {
		team := r.team(2)
		reason, _ := team.whyNoMulticast()
		assert.Regexp(t, "MulticastBindMem failed.*code 401", reason)
		_, results := team.alloc(symmem.MulticastRequired)
		require.EqualError(t, results[0], results[1].Error())
		assert.ErrorContains(t, results[0], map[string]string{"cuda": "fabric manager", "maca": "mcErrorIllegalState"}[r.backend])
	})
}

func TestAFabricThatIsNotReadyFailsAllRanksAndMayBeTriedAgain(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		team := r.team(3)
		r.FailOnce(notReady, r.symbol("MulticastBindMem"))
		_, results := team.alloc(symmem.MulticastRequired)
		testutil.SameError(t, results, errs.ErrBusy)
		_, results = team.alloc(symmem.MulticastRequired)
		require.NoError(t, errors.Join(results...))
	})
}

func TestSlotsComeBackAndRunningOutFallsBack(t *testing.T) {
	forVendorsWith(t, "HALYARD_SIM_MULTICAST_SLOTS=1", func(t *testing.T, r *rig) {
		team := r.team(2)
		for cycle := range 200 {
			reason, memories := team.whyNoMulticast()
			require.Empty(t, reason, "cycle %d", cycle)
			if cycle == 0 {
				reason, _ = team.whyNoMulticast()
				assert.Contains(t, reason, "code 2")
			}
			require.NoError(t, errors.Join(memories[0].Close(), memories[1].Close()))
		}
	})
}

func TestATeamOfOneSkipsMulticast(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		team := r.team(1)
		r.Trace()
		reason, _ := team.whyNoMulticast()
		assert.Contains(t, reason, "at least 2")
		assert.NotContains(t, r.Calls(), r.symbol("MulticastCreate"))
	})
}

func TestTheFirstMulticastWriteReachesEveryRank(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		team := r.team(4)
		for range 20 {
			testutil.All(t, 4, func(rank int) error {
				dev := team.devices[rank]
				m, err := symmem.Alloc(t.Context(), team.groups[rank], dev, 4, symmem.Options{Multicast: symmem.MulticastRequired})
				if err != nil {
					return err
				}
				err = errors.Join(dev.Copy(m.Multicast().Slice(rank, 1), device.SpanOf([]byte{1})), m.Barrier(t.Context(), nil))
				assert.Equal(t, slices.Repeat([]byte{1}, 4), testutil.Read(t, dev, m.Local()))
				return errors.Join(err, m.Close())
			})
		}
	})
}

func TestFillsAndValuesAreRefusedOnAMulticastSpan(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		groups := testutil.Groups(t, 2)
		memories := make([]*symmem.Memory, 2)
		devices := []*device.Device{r.open(0), r.open(1)}
		testutil.All(t, 2, func(rank int) (err error) {
			memories[rank], err = symmem.Alloc(t.Context(), groups[rank], devices[rank], 8, symmem.Options{Multicast: symmem.MulticastRequired})
			return err
		})
		stream, span := testutil.Made(devices[0].NewStream())(t), memories[0].Multicast()
		for _, err := range []error{devices[0].Fill(span, 1), stream.Fill(span, 1), stream.WriteValue(span, 1)} {
			assert.ErrorIs(t, err, errs.ErrNotSupported)
		}
		require.NoError(t, errors.Join(stream.Wait(t.Context()), memories[0].Close(), memories[1].Close()))
	})
}
