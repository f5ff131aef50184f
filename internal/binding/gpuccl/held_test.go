//go:build cgo && gpu

package gpuccl_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// allocateAndFree waits in the driver for all the work on the device.
func allocateAndFree(dev *device.Device) error {
	buffer, err := dev.Alloc(device.DeviceMemory, 8)
	if err != nil {
		return err
	}
	return buffer.Close()
}

// freeBehindACollective leaves a free on rank 0's device waiting for a collective that no other rank makes.
func (r *rig) freeBehindACollective(c *ccl.Comm, span device.Span) (stream *device.Stream, freed <-chan error) {
	stream, result := r.stream(0), make(chan error, 1)
	require.NoError(r.t, sum(r.t.Context(), c, span, stream))
	go func() { result <- allocateAndFree(c.Device()) }()
	until(func() bool { return len(r.Holders()) > 0 })
	return stream, result
}

// callBehindAFree makes a collective on rank 0, and returns once that is held up in the driver.
func (r *rig) callBehindAFree(c *ccl.Comm, span device.Span) <-chan error {
	result := make(chan error, 1)
	r.Trace()
	go func() { result <- sum(r.t.Context(), c, span, nil) }()
	until(func() bool {
		return slices.ContainsFunc(r.Calls(), func(call string) bool { return strings.HasSuffix(call, "StreamWaitEvent") })
	})
	return result
}

func TestAnAbortEndsAFreeAndTheCallThatItHoldsUp(t *testing.T) { sim.ForQueues(t, abortUnderAFree) }

func abortUnderAFree(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms, span := r.connect(), r.alloc(0, 8)
		stream, freed := r.freeBehindACollective(comms[0], span)
		called := r.callBehindAFree(comms[0], span)
		comms[1].Abort(errors.New("no more data"))
		assert.NoError(t, <-freed)
		testutil.Refused(t, <-called, errs.ErrAborted, "no more data")
		testutil.Refused(t, stream.Wait(t.Context()), errs.ErrAborted, "no more data")
	})
}

func TestTheWatchdogEndsAFreeThatWaitsForACollective(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		stream, freed := r.freeBehindACollective(r.connect()[0], r.alloc(0, 8))
		assert.NoError(t, <-freed)
		testutil.Refused(t, stream.Wait(t.Context()), errs.ErrAborted, "watchdog")
	}, "HALYARD_WATCHDOG=1s")
}
