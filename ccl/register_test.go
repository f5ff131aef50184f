package ccl_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	devicehost "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
)

func TestARefusedWindowHasOneResultAndHarmsNothing(t *testing.T) {
	comms := newComms(t, 2)
	taken, _ := newWindows(t, comms, 4096)
	free := []device.Span{testutil.Made(comms[0].MemAlloc(4096))(t).Span(), testutil.Made(comms[1].MemAlloc(4096))(t).Span()}
	for want, odd := range map[string]device.Span{
		"rank 1: the span overlaps a registration or window": taken[1].Slice(100, 8),
		"rank 1: the span is empty":                          {},
		"rank 1: SymPhysAlloc on host: the span is ordinary": floats(1024),
		"4096 bytes on rank 0; 2048 bytes on rank 1":         free[1].Slice(0, 2048),
	} {
		results := testutil.Each(2, func(rank int) error {
			return testutil.Failure(comms[rank].WindowRegister(t.Context(), []device.Span{free[0], odd}[rank], ccl.WindowOptions{}))
		})
		assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), want)
	}
	testutil.All(t, 2, func(rank int) error {
		w, err := comms[rank].WindowRegister(t.Context(), free[rank], ccl.WindowOptions{})
		if err != nil {
			return err
		}
		return w.Close()
	})
}

func TestRegister(t *testing.T) {
	c := newComms(t, 1)[0]
	span := floats(16)
	first := testutil.Made(c.Register(span.Slice(0, 32)))(t)
	testutil.Made(c.Register(span.Slice(32, 32)))(t)
	testutil.Refused(t, testutil.Failure(c.Register(span.Slice(31, 1))), errs.ErrInvalidArgument, "overlaps")
	require.NoError(t, first.Close())
	testutil.Made(c.Register(span.Slice(31, 1)))(t)
}

func TestRanksMayUseAndCloseDifferentWindows(t *testing.T) {
	comms := newComms(t, 3)
	const size = 1 << 16
	var spans [3][]device.Span
	var windows [3][]*ccl.Window
	for i := range spans {
		spans[i], windows[i] = newWindows(t, comms, size)
	}
	sum := func() {
		testutil.All(t, 3, func(rank int) error {
			c, send, recv := comms[rank], spans[rank][rank], spans[(rank+1)%3][rank]
			err := errors.Join(c.Device().Fill(send, byte(1<<rank)), c.Device().Fill(recv, 0), c.AllReduce(t.Context(), send, recv, ccl.Uint8, ccl.Sum, nil))
			assert.True(t, slices.Equal(slices.Repeat([]byte{7}, size), testutil.Read(t, c.Device(), recv)))
			return err
		})
	}
	sum()
	require.NoError(t, windows[0][1].Close()) // not one of its own buffers, but of a peer's
	sum()
}

// oldLibrary is the host library from before it had windows.
type oldLibrary struct{ driver.Driver }

func (old oldLibrary) Probe() (driver.Library, error) {
	library, err := old.Driver.Probe()
	library.Capabilities[ccl.CapWindowRegister] = device.Support{Reason: "needs version 2"}
	return library, err
}

func TestACapabilityThatIsOffOnOneRankIsOffOnAll(t *testing.T) {
	testutil.NoLeaks(t)
	groups, dev := testutil.Groups(t, 3), testutil.Open(t, devicehost.Driver(), 0)
	results := testutil.Each(3, func(rank int) error {
		c, err := ccl.New(t.Context(), groups[rank], dev, ccl.Options{Driver: []driver.Driver{nil, oldLibrary{host.Driver()}, nil}[rank]})
		if err != nil {
			return err
		}
		assert.True(t, testutil.Closing(t, c).Supports(ccl.CapMemAlloc).Supported)
		assert.Equal(t, device.Support{Reason: "rank 1: needs version 2"}, c.Supports(ccl.CapWindowRegister))
		return testutil.Failure(c.WindowRegister(t.Context(), floats(1), ccl.WindowOptions{}))
	})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrNotSupported), "rank 1: needs version 2")
}

func TestEveryFaultInTheLifeOfACommunicatorLeavesNothing(t *testing.T) {
	testutil.NoLeaks(t)
	const size = 3
	groups, ctx := testutil.Groups(t, size), t.Context()
	for victim := range size {
		for index, fired := 0, true; fired; index++ {
			backends := []*faults.Driver{faults.Wrap(devicehost.Driver()), faults.Wrap(devicehost.Driver()), faults.Wrap(devicehost.Driver())}
			results := testutil.Each(size, func(rank int) (err error) {
				// A fault in teardown is this rank's own, and a second Close clears it.
				closeTwice := func(object interface{ Close() error }) {
					if object.Close() != nil {
						assert.Equal(t, victim, rank)
						assert.NoError(t, object.Close())
					}
				}
				dev, _ := device.OpenDriver(backends[rank], 0, device.Options{})
				defer closeTwice(dev)
				buffer, _ := dev.Alloc(device.ShareableMemory, 4096)
				defer closeTwice(buffer)
				if rank == victim {
					backends[rank].FailAt(index)
				}
				c, err := ccl.New(ctx, groups[rank], dev, ccl.Options{})
				if err != nil {
					return err
				}
				defer closeTwice(c)
				w, err := c.WindowRegister(ctx, buffer.Span(), ccl.WindowOptions{})
				if err != nil {
					return err
				}
				defer closeTwice(w)
				sub, err := c.Split(ctx, rank%2, 0)
				if err == nil {
					closeTwice(sub)
				}
				return err
			})
			if errors.Join(results...) != nil {
				assert.Contains(t, testutil.SameError(t, results, errs.ErrOutOfMemory), fmt.Sprintf("rank %d: ", victim))
			}
			for _, backend := range backends {
				require.NoError(t, backend.Check(), "call %d of rank %d", index, victim)
			}
			fired = len(backends[victim].Fired()) > 0
		}
	}
}
