package halyard_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	ccldriver "github.com/halyard/halyard/ccl/driver"
	cclhost "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// gpu is a backend from outside, on a machine whose state each test sets.
type gpu struct {
	driver.Driver
	machine func() error
}

var (
	errNoCards = errs.New(errs.ErrNotSupported, "no cards")
	theGPU     = &gpu{Driver: testutil.NewFabric(3), machine: func() error { return errNoCards }}
)

func (*gpu) Name() string { return "gpu" }

func (g *gpu) Devices() ([]driver.Info, error) {
	infos, _ := g.Driver.Devices()
	return infos, g.machine()
}

type gpuLibrary struct{ ccldriver.Driver }

func (gpuLibrary) Name() string { return "gccl" }

func (gpuLibrary) Backend() string { return "gpu" }

func setMachine(t *testing.T, state error) {
	before := theGPU.machine
	theGPU.machine = func() error { return state }
	t.Cleanup(func() { theGPU.machine = before })
}

func TestMain(m *testing.M) {
	driver.Register(theGPU)
	ccldriver.Register(gpuLibrary{cclhost.Driver()})
	testutil.Main(m, testutil.Programs{"sum": sumWithoutLockedMemory, "recover": recoverOnce, "hold": holdJob, "role": playRole})
}

func sum(ctx context.Context, rank *halyard.Rank) (int, error) {
	total := []int{rank.Comm.Rank() + 1}
	err := ccl.AllReduce(ctx, rank.Comm, total, total, ccl.Sum)
	return total[0], errors.Join(err, rank.Close())
}

func sumWithoutLockedMemory(ctx context.Context) error {
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{}); err != nil {
		return err
	}
	rank, err := halyard.Init(ctx, halyard.Options{})
	if err != nil {
		return err
	}
	total, err := sum(ctx, rank)
	fmt.Println(rank.Device.Backend(), total)
	return err
}

func TestProcessesTakeTheirPlaceFromTheEnvironment(t *testing.T) {
	for _, p := range testutil.StartJob(t, "sum", 3) {
		assert.Equal(t, "host 6", p.Finish(0))
	}
}

func TestInitAllGivesEachDeviceARank(t *testing.T) {
	testutil.NoLeaks(t)
	setMachine(t, nil)
	for _, c := range []struct {
		options halyard.Options
		devices []int
	}{
		{halyard.Options{}, []int{0, 1, 2}},
		{halyard.Options{Size: 4}, []int{0, 1, 2, 0}},
		{halyard.Options{Device: "sim-1"}, []int{1}},
		{halyard.Options{Backend: "host", Size: 2}, []int{0, 0}},
	} {
		ranks, err := halyard.InitAll(t.Context(), c.options)
		require.NoError(t, err)
		size := len(c.devices)
		require.Len(t, ranks, size)
		testutil.All(t, size, func(i int) error {
			assert.Equal(t, c.devices[i], ranks[i].Device.Index())
			total, err := sum(t.Context(), ranks[i])
			assert.Equal(t, size*(size+1)/2, total)
			return err
		})
	}
	_, err := halyard.InitAll(t.Context(), halyard.Options{Size: 2, Device: "7"})
	require.ErrorIs(t, err, errs.ErrInvalidArgument)
}

func TestTheHostIsTakenOnlyWhereThereIsNoGPU(t *testing.T) {
	testutil.NoLeaks(t)
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	assert.Equal(t, "host", testutil.Made(halyard.Init(t.Context(), halyard.Options{Logger: logger}))(t).Device.Backend())
	assert.Contains(t, log.String(), "no cards")

	_, err := halyard.Init(t.Context(), halyard.Options{Backend: "gpu"})
	require.ErrorIs(t, err, errNoCards, "a named backend never falls back")

	broken := errors.New("the driver does not match the kernel module")
	setMachine(t, broken)
	_, err = halyard.Init(t.Context(), halyard.Options{})
	require.ErrorIs(t, err, broken)
	t.Setenv("HALYARD_BACKEND", "host")
	assert.Equal(t, "host", testutil.Made(halyard.Init(t.Context(), halyard.Options{}))(t).Comm.Library())
}

func TestADeviceIsNamedByIndexBusIDOrUUID(t *testing.T) {
	setMachine(t, nil)
	for _, name := range []string{"2", "0000:03:00.0", "03:00.0", "SIM-2", "2\r\n", "gpu:2", "\uFEFFGPU:2 ", "gpu:03:00.0"} {
		t.Setenv("HALYARD_DEVICE", name)
		rank := testutil.Made(halyard.Init(t.Context(), halyard.Options{}))(t)
		assert.Equal(t, []string{"SIM-2", "gccl"}, []string{rank.Device.Info().UUID, rank.Comm.Library()})
	}
	for _, name := range []string{"3", "-1", "0000:09:00.0", "SIM-", "tpu:1"} {
		_, err := halyard.Init(t.Context(), halyard.Options{Device: name})
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
		assert.ErrorContains(t, err, fmt.Sprintf("%q", name))
	}
}

func TestALongNameIsCutInTheError(t *testing.T) {
	long := strings.Repeat("q", 100_000)
	for _, options := range []halyard.Options{{Backend: long}, {Device: long}, {Transport: p2p.Transport(long)}} {
		_, err := halyard.Init(t.Context(), options)
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
		assert.Less(t, len(err.Error()), 400)
	}
	_, unknown := device.Open(long, 0, device.Options{})
	_, malformed := device.ParseBusID(long)
	dev := testutil.Made(device.Open(" HOST\n", 0, device.Options{}))(t)
	assert.Equal(t, "host", dev.Backend())
	for _, text := range []string{unknown.Error(), malformed.Error(), dev.Supports(device.Capability(long)).Reason} {
		assert.Less(t, len(text), 400)
	}
}

func TestOneRanksTroubleFailsAll(t *testing.T) {
	testutil.NoLeaks(t)
	setMachine(t, nil)
	initBoth := func(backends ...string) []error {
		name := rand.Text()
		return testutil.Each(2, func(rank int) error {
			_, err := halyard.Init(t.Context(), halyard.Options{Rank: rank, Size: 2, Job: name, Backend: backends[rank]})
			return err
		})
	}
	assert.Contains(t, testutil.SameError(t, initBoth("", "tpu"), errs.ErrInvalidArgument), `rank 1: there is no backend "tpu"`)
	assert.Contains(t, testutil.SameError(t, initBoth("", "host"), errs.ErrInvalidArgument), "gpu on rank 0; host on rank 1")
}

func TestRebuildKeepsTheOptions(t *testing.T) {
	testutil.NoLeaks(t)
	for transport, want := range map[p2p.Transport][]p2p.Transport{p2p.Auto: nil, p2p.TCP: {p2p.TCP}, "TCP\n": {p2p.TCP}, "SHM": nil} {
		ranks, err := halyard.InitAll(t.Context(), halyard.Options{Size: 2, Transport: transport})
		require.NoError(t, err)
		ranks[1].Comm.Abort(errors.New("a bad request"))
		testutil.All(t, 2, func(i int) error {
			rank, total := ranks[i], []int{i + 1}
			assert.ErrorIs(t, rank.Comm.Barrier(t.Context(), nil), errs.ErrAborted)
			if err := rank.Rebuild(t.Context()); err != nil {
				return err
			}
			err := ccl.AllReduce(t.Context(), rank.Comm, total, total, ccl.Sum)
			assert.Equal(t, []int{3}, total)
			assert.ElementsMatch(t, want, rank.Comm.Transports())
			return errors.Join(err, rank.Job.Barrier(t.Context()), rank.Close())
		})
	}
}

func TestRebuildNeedsEveryRank(t *testing.T) {
	testutil.NoLeaks(t)
	ranks, err := halyard.InitAll(t.Context(), halyard.Options{Size: 2})
	require.NoError(t, err)
	require.NoError(t, ranks[1].Close())
	require.ErrorIs(t, ranks[0].Rebuild(t.Context()), errs.ErrPeerLost)
	require.ErrorIs(t, ranks[0].Comm.Barrier(t.Context(), nil), errs.ErrClosed)
	require.NoError(t, ranks[0].Close())
	require.ErrorIs(t, new(halyard.Rank).Rebuild(t.Context()), errs.ErrInvalidArgument)
}

func TestNamedBackendsMix(t *testing.T) {
	testutil.NoLeaks(t)
	setMachine(t, nil)
	name := rand.Text()
	testutil.All(t, 2, func(number int) error {
		rank, err := halyard.Init(t.Context(), halyard.Options{Rank: number, Size: 2, Job: name, Backend: []string{"gpu", "host"}[number]})
		if err != nil {
			return err
		}
		assert.Equal(t, "hybrid", rank.Comm.Library())
		return errors.Join(rank.Comm.Barrier(t.Context(), nil), rank.Close())
	})
}
