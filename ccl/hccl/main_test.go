//go:build cgo && gpu

package hccl_test

import (
	"context"
	"errors"
	"log"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
)

func TestMain(m *testing.M) {
	if err := sim.Install(cann.Name); err != nil {
		log.Fatal(err)
	}
	conformance.Serve(cann.Driver())
	testutil.Main(m, nil)
}

// rig is goroutine ranks, whose numbers are not those of their devices. It fails the test if
// anything is left behind, or the simulator has seen a rule broken.
type rig struct {
	*sim.Simulator
	t       *testing.T
	groups  []*job.Group
	devices []*device.Device
	spans   []device.Span
}

const room = 1 << 10

func newRig(t *testing.T, ranks int) *rig {
	t.Setenv("HCCL_EXEC_TIMEOUT", "1836") // the simulator reads these while its kernels run
	t.Setenv("HCCL_CONNECT_TIMEOUT", "120")
	r := &rig{Simulator: sim.WatchBackend(t, cann.Name), t: t}
	testutil.NoLeaks(t)
	r.groups = testutil.Groups(t, ranks)
	for rank := range ranks {
		dev := testutil.Made(device.Open(cann.Name, (rank+1)%ranks, device.Options{CloseTimeout: 100 * time.Millisecond}))(t)
		r.devices = append(r.devices, dev)
		r.spans = append(r.spans, r.alloc(rank, device.DeviceMemory, 2*room))
	}
	return r
}

type closer interface{ Close() error }

// keep closes the object at the end of the test, however long that is busy.
func keep[T closer](t *testing.T, object T) T {
	t.Cleanup(func() { closeInTheEnd(t, object) })
	return object
}

func closeInTheEnd(t *testing.T, object closer) {
	err := object.Close()
	for deadline := time.Now().Add(20 * time.Second); errors.Is(err, errs.ErrBusy) && time.Now().Before(deadline); {
		err = object.Close()
	}
	require.NoError(t, err)
}

func (r *rig) alloc(rank int, kind device.MemoryKind, size int) device.Span {
	return keep(r.t, testutil.Must(r.devices[rank].Alloc(kind, size))(r.t)).Span()
}

func (r *rig) try() ([]*ccl.Comm, []error) {
	comms := make([]*ccl.Comm, len(r.groups))
	results := testutil.Each(len(comms), func(rank int) (err error) {
		comms[rank], err = ccl.New(r.t.Context(), r.groups[rank], r.devices[rank], ccl.Options{})
		return err
	})
	for _, c := range comms {
		if c != nil {
			keep(r.t, c)
		}
	}
	return comms, results
}

func (r *rig) comms() []*ccl.Comm {
	comms, results := r.try()
	require.NoError(r.t, errors.Join(results...))
	return comms
}

// timeOut has the library's waits run into its limits.
func (r *rig) timeOut() {
	// t.Setenv would undo them before the test's objects are closed.
	require.NoError(r.t, errors.Join(os.Setenv("HCCL_EXEC_TIMEOUT", "0.01"), os.Setenv("HCCL_CONNECT_TIMEOUT", "0.01")))
}

func trial(name string, t ccl.DataType, op ccl.Op, count int) workload.Trial {
	collective, _ := workload.Named(name)
	return workload.Trial{Collective: collective, Type: t, Op: op, Count: count}
}

var sum = trial("all_reduce", ccl.Float32, ccl.Sum, 33)

// verify runs the trial in the two halves of the span, and checks its result.
func verify(ctx context.Context, c *ccl.Comm, stream *device.Stream, span device.Span, t workload.Trial) error {
	half := span.Len() / 2
	verifier, call := workload.NewVerifier(c.Device()), workload.NewCall(t, c, stream, span.Slice(0, half), span.Slice(half, half))
	if err := verifier.Load(call); err != nil {
		return err
	}
	if err := call.Repeat(ctx, 1); err != nil {
		return err
	}
	if wrong, err := verifier.CountWrong(call); err != nil || wrong > 0 {
		return errors.Join(errors.New(t.String()+" is wrong"), err)
	}
	return nil
}

func (r *rig) run(comms []*ccl.Comm, t workload.Trial) []error {
	return testutil.Each(len(comms), func(rank int) error { return verify(r.t.Context(), comms[rank], nil, r.spans[rank], t) })
}

func (r *rig) require(comms []*ccl.Comm, t workload.Trial) {
	r.t.Helper()
	require.NoError(r.t, errors.Join(r.run(comms, t)...))
}

func requireBlamesRank1(t *testing.T, err error) {
	t.Helper()
	blame, ok := errors.AsType[*errs.RankError](err)
	require.True(t, ok, "%v", err)
	require.Equal(t, 1, blame.Rank, "%v", err)
}
