//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
)

func memAlloc(t *testing.T, comms []*ccl.Comm, size int) (spans []device.Span) {
	for _, c := range comms {
		spans = append(spans, testutil.Made(c.MemAlloc(size))(t).Span())
	}
	return spans
}

// tryWindows registers a part of each rank's span, until the end of the test.
func tryWindows(t *testing.T, comms []*ccl.Comm, spans []device.Span, offset, size int) ([]*ccl.Window, []error) {
	windows := make([]*ccl.Window, len(comms))
	return windows, each(comms, func(c *ccl.Comm) (err error) {
		windows[c.Rank()], err = c.WindowRegister(t.Context(), spans[c.Rank()].Slice(offset, size), ccl.WindowOptions{})
		if err == nil {
			testutil.Closing(t, windows[c.Rank()])
		}
		return err
	})
}

func openWindows(t *testing.T, comms []*ccl.Comm, spans []device.Span, offset, size int) []*ccl.Window {
	windows, failures := tryWindows(t, comms, spans, offset, size)
	require.NoError(t, errors.Join(failures...))
	return windows
}

func TestAWindowsHandleIsWrittenLate(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, 2*room)
		windows := openWindows(t, comms, spans, 0, 2*room)
		assert.Equal(t, len(comms), r.Live()["window"])
		all(t, comms, func(c *ccl.Comm) error {
			span := spans[c.Rank()]
			return errors.Join(verify(t.Context(), c, nil, span.Slice(0, room), span.Slice(room, room), allReduce(ccl.Float32, ccl.Sum)),
				windows[c.Rank()].Drain(t.Context()), windows[c.Rank()].Close())
		})
		assert.Zero(t, r.Live()["window"])
	}, "HALYARD_SIM_CCL_DELAY=20000")
}

// The rig fails on a message of which only one end is registered.
func TestAnExchangeInPlaceInAWindow(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, 2*room)
		openWindows(t, comms, spans, 0, 2*room)
		all(t, comms, func(c *ccl.Comm) error {
			trials := slices.DeleteFunc(everyCollective(), func(trial workload.Trial) bool { return !strings.HasPrefix(trial.Collective.String(), "alltoall") })
			assert.NotEmpty(t, trials)
			for i := range trials {
				trials[i].InPlace = true
			}
			return verify(t.Context(), c, nil, spans[c.Rank()].Slice(0, room), spans[c.Rank()].Slice(room, room), trials...)
		})
	}, "HALYARD_SIM_NCCL_VERSION=22703")
}

func TestANullHandleIsNotSupported(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, room)
		require.True(t, comms[0].Supports(ccl.CapWindowRegister).Supported)
		for range 2 { // the span is not taken for registered
			_, failures := tryWindows(t, comms, spans, 0, room)
			assert.Contains(t, testutil.SameError(t, failures, errs.ErrNotSupported), "made no window")
			testutil.Refused(t, testutil.Failure(comms[1].Register(spans[1])), errs.ErrNotSupported, "made no registration")
		}
		requireUsable(t, comms)
	}, "HALYARD_SIM_OFF=window,register")
}

func TestOneRankThatRegistersNothingFailsAll(t *testing.T) {
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) {
			assert.Regexp(t, "rank 1: .*made no window", featuresOf(t, m, "", "HALYARD_SIM_OFF=window", "")[ccl.CapWindowRegister])
		})
	}
}

func TestOverlapIsRefusedBeforeTheCall(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, 4*room)
		windows := openWindows(t, comms, spans, room, 2*room)
		r.Trace()
		for _, offset := range []int{0, room, 2 * room} {
			_, failures := tryWindows(t, comms, spans, offset, 2*room)
			assert.Contains(t, testutil.SameError(t, failures, errs.ErrInvalidArgument), "overlaps")
			testutil.Refused(t, testutil.Failure(comms[0].Register(spans[0].Slice(offset, 2*room))), errs.ErrInvalidArgument, "overlaps")
		}
		assert.Zero(t, r.count("CommWindowRegister")+r.count("CommRegister"))

		openWindows(t, comms, spans, 3*room, room)
		testutil.Made(comms[0].Register(spans[0].Slice(0, room)))(t)
		all(t, comms, func(c *ccl.Comm) error { return windows[c.Rank()].Close() })
		openWindows(t, comms, spans, 2*room, room)
	})
}

func TestUnsuitableMemoryIsRefusedBeforeTheCall(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, 2*room)
		r.Trace()
		for text, odd := range map[string]device.Span{
			"needs shareable memory": r.alloc(1, room),
			"multiple of 4096":       spans[1].Slice(8, room),
			"windows differ":         spans[1].Slice(room, room),
			"rank 1":                 device.SpanOf(make([]byte, room)),
			"device":                 spans[2].Slice(0, room),
		} {
			_, failures := tryWindows(t, comms, []device.Span{spans[0], odd, spans[2]}, 0, room)
			assert.Contains(t, testutil.SameError(t, failures, errs.ErrInvalidArgument), text)
		}
		assert.Zero(t, r.count("CommWindowRegister"))
		requireUsable(t, comms)
	})
}

func TestAWindowNeedsAFabricHandleWhereThoseWork(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_SIM_IMEX=1") {
		return
	}
	r := newRig(t, nccl, 2, 0, 1)
	comms := r.connect()
	shareable := func(rank int) device.Span {
		return testutil.Made(r.devices[rank].Alloc(device.ShareableMemory, room))(t).Span()
	}
	openWindows(t, comms, memAlloc(t, comms, room), 0, room)
	openWindows(t, comms, []device.Span{shareable(0), shareable(1), shareable(2)}, 0, room)

	const notPermitted = 800
	r.FailOnce(notPermitted, "cuMemCreate") // so it has only a descriptor, as another library's memory may
	odd := shareable(1)
	_, failures := tryWindows(t, comms, []device.Span{shareable(0), odd, shareable(2)}, 0, room)
	assert.Regexp(t, "rank 1: .*without a fabric handle", testutil.SameError(t, failures, errs.ErrInvalidArgument))
	assert.Zero(t, r.count("CommWindowRegister"))
	requireUsable(t, comms)
}

func TestPlainMemoryFromTheLibraryIsNoWindow(t *testing.T) {
	for off, class := range map[string]error{"vmm": errs.ErrNotSupported, "ccl_vmm": errs.ErrInvalidArgument} {
		t.Run(off, func(t *testing.T) {
			forModes(t, func(t *testing.T, r *rig) {
				comms := r.connect()
				spans := memAlloc(t, comms, room)
				_, failures := tryWindows(t, comms, spans, 0, room)
				assert.Contains(t, testutil.SameError(t, failures, class), "a window needs shareable memory")
				testutil.Made(comms[0].Register(spans[0]))(t)
				requireUsable(t, comms)
			}, "HALYARD_SIM_OFF="+off)
		})
	}
}

func TestTheFirstWindowsNeedLargePages(t *testing.T) {
	if !testutil.Apart(t, nccl.version(22703), "HALYARD_SIM_GRANULARITY=64K") {
		return
	}
	comms := newRig(t, nccl, 0, 1).connect()
	_, failures := tryWindows(t, comms, memAlloc(t, comms, room), 0, room)
	assert.Contains(t, testutil.SameError(t, failures, errs.ErrInvalidArgument), "not whole pages of 2 MiB needs NCCL 2.28.3")
}

func TestMemoryAndWindowsOutliveTheirCommunicator(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, room)
		windows := openWindows(t, comms, spans, 0, room)
		closeTogether(t, comms)
		assert.Equal(t, len(comms), r.Live()["communicator"])
		all(t, comms, func(c *ccl.Comm) error { return windows[c.Rank()].Close() })
		assert.Zero(t, r.Live()["communicator"])
		require.NoError(t, r.devices[0].Fill(spans[0], 1))
	})
}

func TestAnAbortTakesWindowsAndRegistrationsWithIt(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, 2*room)
		windows := openWindows(t, comms, spans, 0, room)
		registration := testutil.Made(comms[0].Register(spans[0].Slice(room, room)))(t)
		require.NoError(t, sum(t.Context(), comms[0], spans[0], r.stream(0)))
		require.ErrorIs(t, windows[0].Drain(testutil.Soon(t)), context.DeadlineExceeded)
		comms[1].Abort(errors.New("enough"))
		require.NoError(t, windows[0].Drain(t.Context()))
		assert.Zero(t, r.Live()["communicator"]+r.Live()["window"])
		require.NoError(t, registration.Close())
	})
}

func TestTheFirstWindowsHaveTheirAllocationToThemselves(t *testing.T) {
	if !testutil.Apart(t, nccl.version(22703)) {
		return
	}
	comms := newRig(t, nccl, 0, 1).connect()
	spans := memAlloc(t, comms, 3*room)
	windows := openWindows(t, comms, spans, room, room)
	const text = "an allocation that has a window needs NCCL 2.28.3"
	_, failures := tryWindows(t, comms, spans, 0, room)
	assert.Contains(t, testutil.SameError(t, failures, errs.ErrNotSupported), text)
	testutil.Refused(t, testutil.Failure(comms[0].Register(spans[0].Slice(2*room, room))), errs.ErrNotSupported, text)
	openWindows(t, comms, memAlloc(t, comms, room), 0, room)
	all(t, comms, func(c *ccl.Comm) error { return windows[c.Rank()].Close() })
	openWindows(t, comms, spans, 0, room)
	requireUsable(t, comms)
}

// An abort waits for the library's kernels, so one behind a stall keeps its registrations alive.
func TestMemoryStaysUntilAFailedRegistrationIsGone(t *testing.T) {
	for name, register := range map[string]func(*ccl.Comm, device.Span) error{
		"CommRegister": func(c *ccl.Comm, span device.Span) error { return testutil.Failure(c.Register(span)) },
		"CommWindowRegister": func(c *ccl.Comm, span device.Span) error {
			return testutil.Failure(c.WindowRegister(t.Context(), span, ccl.WindowOptions{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			forModes(t, func(t *testing.T, r *rig) {
				r.groups = testutil.Groups(t, 1)
				r.devices[0] = testutil.Made(device.Open(r.backend(), 0, device.Options{CloseTimeout: 200 * time.Millisecond}))(t)
				c, stream := r.connect()[0], r.stream(0)
				buffer, stalled := testutil.Made(c.MemAlloc(room))(t), make(chan struct{})
				require.NoError(t, stream.HostFunc(func(context.Context) error { <-stalled; return nil }))
				require.NoError(t, c.Barrier(t.Context(), stream))
				r.FailOnce(systemError, r.library()+name)
				assert.ErrorContains(t, register(c, buffer.Span()), "a planned failure")
				assert.ErrorIs(t, buffer.Close(), errs.ErrBusy)
				close(stalled)
				require.Eventually(t, func() bool { return buffer.Close() == nil }, time.Minute, time.Millisecond)
				assert.Zero(t, r.Live()["communicator"])
			})
		})
	}
}

func TestMemoryCanBeClosedAfterACancelledWindow(t *testing.T) {
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) { cancelWindows(t, m) })
	}
}

func cancelWindows(t *testing.T, m mode) {
	for round := range 12 {
		t.Run(strconv.Itoa(round), func(t *testing.T) {
			all(t, newRig(t, m, 0, 1).connect(), func(c *ccl.Comm) error {
				buffer, err := c.MemAlloc(room)
				if err != nil {
					return err
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(round*round)*40*time.Microsecond)
				defer cancel()
				window, err := c.WindowRegister(ctx, buffer.Span(), ccl.WindowOptions{})
				if err != nil {
					return buffer.Close()
				}
				return errors.Join(window.Close(), buffer.Close())
			})
		})
	}
}

func TestAFailedMemAllocQuotesNoEarlierError(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		r.FailOnce(invalidArgument, r.library()+"CommRegister")
		require.ErrorContains(t, testutil.Failure(comms[0].Register(r.alloc(0, room))), "CommRegister: a planned failure")
		err := testutil.Failure(comms[0].MemAlloc(1 << 40))
		testutil.Refused(t, err, errs.ErrOutOfMemory, "MemAlloc failed")
		assert.NotContains(t, err.Error(), "CommRegister")
		for range 2 { // the same words again are no earlier error
			r.FailOnce(systemError, r.library()+"MemAlloc")
			require.ErrorContains(t, testutil.Failure(comms[0].MemAlloc(room)), "MemAlloc: a planned failure")
		}
	})
}

func TestMemoryThatTheLibraryCannotRegisterHarmsNothing(t *testing.T) {
	r := newRig(t, nccl, 0, 1)
	comms := r.connect()
	managed := testutil.Made(r.devices[0].Alloc(device.ManagedMemory, room))(t).Span()
	r.Trace()
	testutil.Refused(t, testutil.Failure(comms[0].Register(managed)), errs.ErrNotSupported, "managed memory")
	assert.Zero(t, r.count("CommRegister"))
	// As with memory from a stream-ordered pool, only the library finds out.
	pooled := testutil.Made(r.devices[0].WrapPointer(device.DeviceMemory, managed.UnsafeAddress(), room))(t)
	testutil.Refused(t, testutil.Failure(comms[0].Register(pooled.Span())), errs.ErrNotSupported, "ncclCommRegister failed")
	require.NoError(t, pooled.Close())
	requireUsable(t, comms)
}

func TestARegistrationOnALostDeviceIsNoRefusal(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	simulator, dev := testutil.Must(sim.Control(nccl.library()))(t), testutil.Must(device.Open(nccl.backend(), 0, device.Options{}))(t)
	c := testutil.Must(ccl.New(t.Context(), testutil.Groups(t, 1)[0], dev, ccl.Options{}))(t)
	buffer := testutil.Must(dev.Alloc(device.DeviceMemory, room))(t)
	simulator.FailOnce(illegalAddress, "ncclCommRegister")
	require.ErrorIs(t, testutil.Failure(c.Register(buffer.Span())), errs.ErrAborted)
	assert.NotErrorIs(t, c.Close(), errs.ErrBusy)
}
