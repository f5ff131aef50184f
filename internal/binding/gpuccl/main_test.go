//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/mccl"
	_ "github.com/halyard/halyard/ccl/nccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
)

func TestMain(m *testing.M) {
	if err := sim.Install(); err != nil {
		log.Fatal(err)
	}
	testutil.Main(m, testutil.Programs{
		"probe": probe, "features": asRank(tryFeatures), "outlive": asRank(outlive), "abandon": asRank(abandon),
		"leave": asRank(leave), "replay": asRank(replaySteps), "replay-until-failure": asRank(replayUntilFailure),
		"cost": asRank(measureCost), "sweep": asRank(sweep), "send-and-exit": asRank(sendAndExit),
	})
}

// Codes that both libraries share, and one of the drivers'.
const (
	systemError     = 2
	invalidArgument = 4
	remoteError     = 6
	illegalAddress  = 700
)

// mode is a library and a kind of communicator.
type mode string

const (
	nccl         mode = "nccl"
	ncclBlocking mode = "nccl-blocking"
	mccl         mode = "mccl"
)

var modes = []mode{nccl, ncclBlocking, mccl}

func (m mode) library() string      { return string(m[:len(nccl)]) }
func (m mode) backend() string      { return map[string]string{"nccl": "cuda", "mccl": "maca"}[m.library()] }
func (m mode) blocks() bool         { return m != nccl }
func (m mode) options() ccl.Options { return ccl.Options{Blocking: m == ncclBlocking} }
func (m mode) variable() string     { return "MODE=" + string(m) }

func (m mode) version(code int) string {
	return fmt.Sprintf("HALYARD_SIM_%s_VERSION=%d", strings.ToUpper(m.library()), code)
}

// rig is one process that drives several simulated devices, a goroutine for each.
type rig struct {
	*sim.Simulator
	mode
	t       *testing.T
	groups  []*job.Group
	devices []*device.Device
}

// newRig gives each rank the device of that index. It fails the test if anything is
// left behind, or the simulator has seen a rule broken.
func newRig(t *testing.T, m mode, indices ...int) *rig {
	simulator := sim.WatchBackend(t, m.backend())
	testutil.NoLeaks(t)
	r := &rig{Simulator: simulator, mode: m, t: t, groups: testutil.Groups(t, len(indices))}
	for _, index := range indices {
		r.devices = append(r.devices, testutil.Made(device.Open(m.backend(), index, device.Options{}))(t))
	}
	return r
}

// forModes runs the test on three ranks, whose numbers are not those of their devices.
// With settings for the simulators, it takes a process of its own.
func forModes(t *testing.T, test func(t *testing.T, r *rig), settings ...string) {
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) {
			if len(settings) == 0 || testutil.Apart(t, settings...) {
				test(t, newRig(t, m, 2, 0, 1))
			}
		})
	}
}

// try makes communicators, and closes them together at the end of the test.
func (r *rig) try(ctx context.Context) ([]*ccl.Comm, []error) {
	comms := make([]*ccl.Comm, len(r.groups))
	r.t.Cleanup(func() { closeTogether(r.t, comms) })
	return comms, testutil.Each(len(comms), func(rank int) (err error) {
		comms[rank], err = ccl.New(ctx, r.groups[rank], r.devices[rank], r.options())
		return err
	})
}

// connect returns communicators that have run a collective, so the library has made its connections for short ones.
func (r *rig) connect() []*ccl.Comm {
	comms, failures := r.try(r.t.Context())
	require.NoError(r.t, errors.Join(failures...))
	all(r.t, comms, func(c *ccl.Comm) error { return c.Barrier(r.t.Context(), nil) })
	return comms
}

// connectFor runs an all-reduce, so that one rank can queue the like without waiting for the others.
func connectFor(t *testing.T, comms []*ccl.Comm, spans []device.Span, dataType ccl.DataType, op ccl.Op) {
	all(t, comms, func(c *ccl.Comm) error {
		return c.AllReduce(t.Context(), spans[c.Rank()], spans[c.Rank()], dataType, op, nil)
	})
}

func closeTogether(t *testing.T, comms []*ccl.Comm) {
	all(t, slices.DeleteFunc(slices.Clone(comms), func(c *ccl.Comm) bool { return c == nil }), (*ccl.Comm).Close)
}

func each(comms []*ccl.Comm, run func(c *ccl.Comm) error) []error {
	return testutil.Each(len(comms), func(rank int) error { return run(comms[rank]) })
}

func all(t *testing.T, comms []*ccl.Comm, run func(c *ccl.Comm) error) {
	t.Helper()
	testutil.All(t, len(comms), func(rank int) error { return run(comms[rank]) })
}

func (r *rig) alloc(rank, size int) device.Span {
	return testutil.Made(r.devices[rank].Alloc(device.DeviceMemory, size))(r.t).Span()
}

func (r *rig) stream(rank int) *device.Stream { return testutil.Made(r.devices[rank].NewStream())(r.t) }

// count returns how often the library's call of that name was made since the record began.
func (r *rig) count(name string) int {
	return len(slices.DeleteFunc(r.Calls(), func(call string) bool { return call != r.library()+name }))
}

// process is a rank that is a process, on the device of its number.
type process struct {
	*sim.Simulator
	mode
	group  *job.Group
	device *device.Device
}

func asRank(run func(context.Context, *process) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		p := &process{mode: mode(os.Getenv("MODE"))}
		p.Simulator, err = sim.Control(p.library())
		if err != nil {
			return err
		}
		p.group, err = job.Join(ctx, job.Options{})
		if err != nil {
			return err
		}
		p.device, err = device.Open(p.backend(), p.group.Rank(), device.Options{})
		if err != nil {
			return err
		}
		if err := errors.Join(run(ctx, p), p.device.Close()); err != nil {
			return err
		}
		if violations := p.Violations(); len(violations) > 0 {
			return fmt.Errorf("rules were broken: %q", violations)
		}
		return p.group.Close()
	}
}

func (p *process) newComm(ctx context.Context) (*ccl.Comm, error) {
	return ccl.New(ctx, p.group, p.device, p.options())
}

// room is enough for any trial of these tests but the large ones.
const room = 4096

// verify runs the trials in the two buffers, and checks their results.
func verify(ctx context.Context, c *ccl.Comm, stream *device.Stream, input, output device.Span, trials ...workload.Trial) error {
	verifier := workload.NewVerifier(c.Device())
	for _, trial := range trials {
		call := workload.NewCall(trial, c, stream, input, output)
		if err := verifier.Load(call); err != nil {
			return err
		}
		if err := call.Repeat(ctx, 1); err != nil {
			return err
		}
		if wrong, err := verifier.CountWrong(call); err != nil || wrong > 0 {
			return errors.Join(fmt.Errorf("%s: %d elements are wrong", trial, wrong), err)
		}
	}
	return nil
}

// verifyOnDevice is verify on a stream, in device memory.
func verifyOnDevice(ctx context.Context, c *ccl.Comm, trials ...workload.Trial) (err error) {
	buffer, err := c.Device().Alloc(device.DeviceMemory, 2*room)
	if err != nil {
		return err
	}
	stream, err := c.Device().NewStream()
	if err == nil {
		err = errors.Join(verify(ctx, c, stream, buffer.Span().Slice(0, room), buffer.Span().Slice(room, room), trials...), stream.Close())
	}
	return errors.Join(err, buffer.Close())
}

// everyCollective has each in place and out of place.
func everyCollective() (trials []workload.Trial) {
	for _, collective := range workload.Collectives {
		for _, inPlace := range []bool{false, true} {
			trials = append(trials, workload.Trial{Collective: collective, Type: ccl.Int32, Root: 1, Count: 33, InPlace: inPlace})
		}
	}
	return trials
}

func allReduce(dataType ccl.DataType, op ccl.Op) workload.Trial {
	collective, _ := workload.Named("all_reduce")
	return workload.Trial{Collective: collective, Type: dataType, Op: op, Count: 100}
}

// sum is a collective whose result does not matter.
func sum(ctx context.Context, c *ccl.Comm, span device.Span, stream *device.Stream) error {
	return c.AllReduce(ctx, span, span, ccl.Uint8, ccl.Sum, stream)
}

func requireUsable(t *testing.T, comms []*ccl.Comm) {
	t.Helper()
	all(t, comms, func(c *ccl.Comm) error { return verifyOnDevice(t.Context(), c, allReduce(ccl.Int32, ccl.Sum)) })
}
