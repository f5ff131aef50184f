//go:build cgo && gpu

package hybrid_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/ccl/nccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
)

// failDuringCalls has all ranks but the last queue calls, and then runs fail. It returns the error that
// they all have. The bench's clean-up finds what has leaked.
func failDuringCalls(t *testing.T, b *bench, fail func()) string {
	ctx, bytes, last := patient(t), hybrid.StageBytes(b.comms[0])+100, len(b.ranks)-1
	trials := []workload.Trial{b.trial("all_reduce", bytes), b.trial("all_gather", bytes), b.trial("broadcast", bytes), b.trial("alltoall", bytes)}
	require.NoError(t, b.try(ctx, twoStreams, trials...), "the island connects")
	for _, r := range b.ranks[:last] {
		require.NoError(t, issue(ctx, testutil.Must(r.load(twoStreams, trials...))(t)))
	}
	fail()
	text := testutil.SameError(t, testutil.Each(last+1, func(rank int) error {
		r := b.ranks[rank]
		for _, stream := range r.streams {
			if rank != last {
				assert.ErrorIs(t, stream.Wait(ctx), errs.ErrAborted, "rank %d", rank)
			}
		}
		return r.Barrier(ctx, nil)
	}), errs.ErrAborted)
	_, cause, named := strings.Cut(text, "rank ")
	require.True(t, named, text)
	for _, r := range b.ranks[:last] {
		assert.ErrorContains(t, r.streams[1].Err(), cause, "rank %d", r.Rank())
	}
	return text
}

func checkAbort(t *testing.T, b *bench) {
	assert.Contains(t, failDuringCalls(t, b, func() { b.comms[1].Abort(errors.New("out of patience")) }), "rank 1: out of patience")
}

func TestAnAbortEndsStreamCalls(t *testing.T) {
	onOneQueue(t, checkAbort, "CCMa", "+CMaC", "+CMa tcp")
}

func TestACancelledCallEndsStreamCallsAndNamesTheLateRank(t *testing.T) {
	onOneQueue(t, func(t *testing.T, b *bench) {
		text := failDuringCalls(t, b, func() {
			assert.ErrorIs(t, b.comms[0].Barrier(testutil.Soon(t), nil), context.DeadlineExceeded)
		})
		assert.Contains(t, text, fmt.Sprintf("rank %d: ", len(b.ranks)-1))
	}, "+CCMa", "CMaC", "+CMa tcp")
}

func init() { programs["loop on a stream"] = loopOnAStream }

// loopOnAStream runs until a call fails, and must then be able to let go of everything.
func loopOnAStream(ctx context.Context) error {
	letters, transport, _ := strings.Cut(os.Getenv("LAYOUT"), " ")
	number, _ := strconv.Atoi(os.Getenv("HALYARD_RANK"))
	backend := backendOf(letters[number])
	rank, err := halyard.Init(ctx, halyard.Options{Backend: backend, Transport: ccl.Transport(transport)})
	if err != nil {
		return err
	}
	stream, streamErr := rank.Device.NewStream()
	buffer, err := rank.Device.Alloc(device.DeviceMemory, 3*mib)
	if err := cmp.Or(streamErr, err); err != nil {
		return err
	}
	for round, data := 0, buffer.Span(); err == nil; round++ {
		err = cmp.Or(rank.Comm.AllReduce(ctx, data, data, ccl.Int64, ccl.Sum, stream), rank.Comm.AllToAll(ctx, data, data, ccl.Int64, stream), stream.Wait(ctx))
		if round == 0 {
			fmt.Println(rank.Comm.Library())
		}
	}
	if left := errors.Join(buffer.Close(), stream.Close(), rank.Close(), goleak.Find(), leftOnGPU(backend)); left != nil {
		return fmt.Errorf("cannot close: %w", left)
	}
	return err
}

func leftOnGPU(backend string) error {
	if backend == "host" {
		return nil
	}
	s, err := sim.Control(backend)
	if err != nil {
		return err
	}
	live := s.Live()
	if backend == "maca" {
		delete(live, "context") // it keeps one for each device that was ever used
	}
	if len(live)+len(s.Violations()) > 0 {
		return fmt.Errorf("the driver has %v and the violations %q", live, s.Violations())
	}
	return nil
}

func checkDeath(t *testing.T, layout string, victim int) {
	ranks := testutil.StartJob(t, "loop on a stream", len(strings.Fields(layout)[0]), "LAYOUT="+layout)
	awaitLoops(t, ranks)
	ranks[victim].Signal(syscall.SIGKILL)
	for rank, p := range ranks {
		if rank != victim {
			output := p.Finish(1)
			assert.Contains(t, output, fmt.Sprintf(died, victim), "rank %d", rank)
			assert.NotContains(t, output, "cannot close")
		}
	}
}

func TestADeathEndsStreamCalls(t *testing.T) {
	require.NoError(t, sim.Install())
	t.Setenv("HALYARD_SIM_QUEUES", "1")
	for layout, victim := range map[string]int{"CCMa": 1, "CMCa": 3, "CMa tcp": 1} {
		t.Run(layout, func(t *testing.T) {
			if layout != "CCMa" {
				testutil.Long(t)
			}
			checkDeath(t, layout, victim)
		})
	}
}

func init() { programs["die while the island connects"] = dieWhileTheIslandConnects }

// doomed is a library whose process dies in a call.
type doomed struct {
	driver.Driver
	call int
}

type doomedComm struct {
	driver.Comm
	left int
}

func (d doomed) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	comm, err := d.Driver.NewComm(ctx, config)
	return &doomedComm{comm, d.call}, err
}

func (c *doomedComm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	c.left--
	if c.left == 0 {
		os.Exit(3)
	}
	return c.Comm.Run(ctx, calls, stream)
}

func dieWhileTheIslandConnects(ctx context.Context) error {
	group, err := job.Join(ctx, job.Options{})
	if err != nil {
		return err
	}
	backend, options := backendOf("CCa"[group.Rank()]), ccl.Options{}
	dev, err := device.Open(backend, group.Rank()%2, device.Options{})
	if err != nil {
		return err
	}
	if group.Rank() == 1 {
		call, _ := strconv.Atoi(os.Getenv("CALL"))
		options.Driver = doomed{nccl.Driver(), call}
	}
	_, err = ccl.New(ctx, group, dev, options)
	if left := errors.Join(dev.Close(), group.Close(), goleak.Find(), leftOnGPU(backend)); left != nil {
		return fmt.Errorf("cannot close: %w", left)
	}
	return err
}

func TestADeathEndsTheSetUpOfAnIsland(t *testing.T) {
	require.NoError(t, sim.Install())
	for _, call := range []string{"1", "6"} {
		ranks := testutil.StartJob(t, "die while the island connects", 3, "CALL="+call)
		ranks[1].Finish(3)
		for _, p := range []*testutil.Process{ranks[0], ranks[2]} {
			output := p.Finish(1)
			assert.Contains(t, output, fmt.Sprintf(died, 1))
			assert.NotContains(t, output, "cannot close")
		}
	}
}
