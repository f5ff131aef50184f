//go:build cgo && gpu

package gpu_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/faults"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

const withIMEX = "HALYARD_SIM_IMEX=1"

// onFabric runs the test where devices 0 to 3 are one NVLink domain, and have one queue each.
func onFabric(t *testing.T, test func(r *rig), settings ...string) {
	if testutil.Apart(t, append(settings, withIMEX, "HALYARD_SIM_DOMAIN_DEVICES=4", sim.OneQueue)...) {
		r := newRig(t, "cuda")
		testutil.NoLeaks(t)
		test(r)
	}
}

func (r *rig) openWithout(index int, off ...device.Capability) *device.Device {
	backend := faults.Wrap(cuda.Driver())
	backend.Off = off
	return testutil.Made(device.OpenDriver(backend, index, device.Options{}))(r.t)
}

func (r *rig) trySymmetric(apart bool, devices ...*device.Device) ([]*symmem.Memory, []error) {
	groups, memories := testutil.JoinAll(r.t, job.Options{Size: len(devices), Apart: apart}), make([]*symmem.Memory, len(devices))
	return memories, testutil.Each(len(devices), func(rank int) (err error) {
		memories[rank], err = symmem.Alloc(r.t.Context(), groups[rank], devices[rank], 64, symmem.Options{})
		if err == nil {
			testutil.Closing(r.t, memories[rank])
		}
		return err
	})
}

// machines makes three of one rank each.
func (r *rig) machines(off ...device.Capability) (memories []*symmem.Memory, streams []*device.Stream) {
	devices := []*device.Device{r.openWithout(0, off...), r.openWithout(1, off...), r.openWithout(2)}
	memories, failures := r.trySymmetric(true, devices...)
	require.NoError(r.t, errors.Join(failures...))
	for _, dev := range devices {
		streams = append(streams, testutil.Made(dev.NewStream())(r.t))
	}
	return memories, streams
}

func (r *rig) until(done func() bool) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	require.NoError(r.t, wait.For(ctx, done))
}

// stuckInFree holds up every driver call on the stream's device, until the work that queue adds has finished.
func (r *rig) stuckInFree(stream *device.Stream, queue func() error) (freed <-chan error) {
	buffer := testutil.Must(stream.Device().Alloc(device.DeviceMemory, 8))(r.t)
	require.NoError(r.t, queue())
	result := make(chan error, 1)
	go func() { result <- buffer.Close() }()
	r.until(func() bool { return len(r.Holders()) > 0 })
	return result
}

func TestMachinesWithoutOneFabricGetOneError(t *testing.T) {
	onFabric(t, func(r *rig) {
		_, failures := r.trySymmetric(true, r.open(0), r.open(1), r.open(4))
		assert.Regexp(t, "rank 0: .*memory of rank 2: .*one NVLink domain", testutil.SameError(t, failures, errs.ErrNotSupported))

		devices := []*device.Device{r.open(0), r.openWithout(1, device.CapFabric), r.open(2)}
		_, failures = r.trySymmetric(true, devices...)
		assert.Regexp(t, "rank 1: .*on 3 machines needs fabric handles", testutil.SameError(t, failures, errs.ErrNotSupported))

		memories, failures := r.trySymmetric(false, devices...)
		require.NoError(t, errors.Join(failures...), "one machine has descriptors")
		assert.True(t, memories[0].MulticastSupported().Supported)
	})
}

func TestMachinesThatShareNoHostMemoryGetOneError(t *testing.T) {
	onFabric(t, func(r *rig) {
		_, failures := r.trySymmetric(true, r.open(0), r.open(1))
		assert.Contains(t, testutil.SameError(t, failures, errs.ErrNotSupported), "attribute 143")
	}, "HALYARD_SIM_OFF=host_fabric")
}

func TestShareableMemoryHasBothHandlesWhileTheChannelLasts(t *testing.T) {
	onFabric(t, func(r *rig) {
		dev := r.open(0)
		both := r.alloc(dev, device.ShareableMemory, 8)
		assert.NotNil(t, testutil.Made(dev.SymPhysAlloc(both))(t).Handle().File)
		handle := testutil.Made(dev.SymPhysAllocFabric(both))(t).Handle()
		assert.Nil(t, handle.File)

		_, err := r.openWithout(1, device.CapFabric).SymFlatMap([]device.Handle{handle})
		require.ErrorIs(t, err, errs.ErrNotSupported)
		_, err = dev.SymFlatMap([]device.Handle{{Kind: handle.Kind, Bytes: handle.Bytes[:len(handle.Bytes)-1]}})
		require.ErrorIs(t, err, errs.ErrInvalidArgument)

		r.FailOnce(notPermitted, "cuMemCreate")
		one := r.alloc(dev, device.ShareableMemory, 8)
		testutil.Made(dev.SymPhysAlloc(one))(t)
		_, err = dev.SymPhysAllocFabric(one)
		assert.ErrorContains(t, err, "made without a fabric handle")
	})
}

func TestHostAndStreamsShareACounterBetweenMachines(t *testing.T) {
	onFabric(t, func(r *rig) {
		for _, off := range [][]device.Capability{nil, {device.CapStreamValues}} {
			m, streams := r.machines(off...)
			ctx, total := t.Context(), uint64(0)
			for round := range 60 { // unawaited, so that streams overtake notes
				stream := []*device.Stream{nil, nil, streams[0]}[round%3]
				require.NoError(t, errors.Join(m[0].Signal(2, 3, 1<<59, stream), streams[0].Wait(ctx)))
				total += 1 << 59
				if round%10 > 7 {
					require.NoError(t, m[2].WaitValue(ctx, 0, 3, total, nil))
				}
			}
			testutil.All(t, 3, func(rank int) error { return m[rank].Barrier(ctx, nil) }) // behind all those notes
			require.NoError(t, m[2].WaitValue(ctx, 0, 3, total, nil))
			require.ErrorIs(t, m[2].WaitValue(testutil.Soon(t), 0, 3, total+1, nil), context.DeadlineExceeded)

			require.NoError(t, errors.Join(m[0].WaitValue(ctx, 1, 0, 1, streams[0]), m[0].Signal(2, 3, 1, streams[0])))
			require.ErrorIs(t, m[0].Signal(2, 3, 1, nil), errs.ErrBusy)
			require.NoError(t, errors.Join(m[1].Signal(0, 0, 1, nil), m[2].WaitValue(ctx, 0, 3, total+1, nil), streams[0].Wait(ctx)))
		}
	})
}

func TestTheHostSignalsAnotherMachinePastAStuckDriver(t *testing.T) {
	onFabric(t, func(r *rig) {
		m, streams := r.machines()
		ctx := t.Context()
		freed := r.stuckInFree(streams[0], func() error { return m[0].WaitValue(ctx, 1, 0, 1, streams[0]) })
		require.NoError(t, errors.Join(m[0].Signal(1, 0, 1, nil), m[1].WaitValue(ctx, 0, 0, 1, nil), m[1].Signal(0, 0, 1, nil)))
		require.NoError(t, errors.Join(<-freed, streams[0].Wait(ctx)))
	})
}

func TestAFailureOnAnotherMachineReleasesAStuckDriver(t *testing.T) {
	onFabric(t, func(r *rig) {
		for _, captured := range []bool{false, true} {
			for cause, fail := range map[error]func(*symmem.Memory){
				errs.ErrAborted:  func(m *symmem.Memory) { m.Abort(errors.New("enough")) },
				errs.ErrPeerLost: func(m *symmem.Memory) { require.NoError(t, m.Close()) },
			} {
				m, streams := r.machines()
				ctx, stream := t.Context(), streams[1]
				barrier := func() error { return m[1].Barrier(ctx, stream) }
				if captured {
					require.NoError(t, errors.Join(stream.BeginCapture(), barrier()))
					graph := testutil.Made(stream.EndCapture())(t)
					barrier = func() error { return stream.Replay(ctx, graph) }
				}
				freed := r.stuckInFree(stream, func() error { return errors.Join(barrier(), barrier()) })
				fail(m[2])
				require.NoError(t, <-freed)
				assert.Contains(t, testutil.SameError(t, []error{m[0].Err(), m[1].Err()}, cause), "rank 2")
				require.ErrorIs(t, stream.Wait(ctx), cause)
			}
		}
	})
}

func TestAFailedStreamsSignalIsNoSuccessOnAnotherMachine(t *testing.T) {
	onFabric(t, func(r *rig) {
		for range 5 {
			m, streams := r.machines()
			queued := make(chan struct{})
			require.NoError(t, streams[0].HostFunc(func(context.Context) error { <-queued; return errors.New("no data") }))
			require.NoError(t, m[0].Signal(2, 0, 1, streams[0]))
			close(queued)
			require.ErrorContains(t, m[2].WaitValue(t.Context(), 0, 0, 1, nil), "no data")
			r.until(streams[0].IsIdle)
		}
	})
}

func TestDrainAwaitsTheOtherMachines(t *testing.T) {
	onFabric(t, func(r *rig) {
		m, _ := r.machines()
		require.NoError(t, errors.Join(m[1].Signal(2, 0, 1, nil), m[1].Close()))
		require.NoError(t, m[2].WaitValue(t.Context(), 1, 0, 1, nil), "a signal outlives its sender")
		require.ErrorIs(t, m[0].Drain(testutil.Soon(t)), context.DeadlineExceeded)
		assert.True(t, m[0].MayWrite(2))
		testutil.All(t, 2, func(i int) error { return m[2*i].Drain(t.Context()) })
		assert.ErrorIs(t, m[0].Lost(2), errs.ErrPeerLost)
		assert.NoError(t, m[0].Err())
	})
}
