//go:build cgo && gpu

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/halyard/halyard" // every backend and library
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/testutil/simleak"
	"github.com/halyard/halyard/internal/verify/faults"
	"github.com/halyard/halyard/job"
)

// serve takes orders. After each job, the process must hold exactly what it held at first.
func serve(t *testing.T) {
	orders, outcomes := json.NewDecoder(os.Stdin), json.NewEncoder(os.NewFile(3, "outcomes"))
	baseline := simleak.Take(t, "cuda", "maca")
	for result := (outcome{}); ; {
		require.NoError(t, outcomes.Encode(result))
		r := &rank{outcomes: outcomes}
		require.NoError(t, orders.Decode(&r.order))
		result = outcome{}
		if !t.Run("job", func(t *testing.T) {
			r.t = t
			if err := r.run(t.Context()); err != nil {
				result.Failure = err.Error()
			}
		}) {
			t.Fatalf("rank %d, after: %s", r.Rank, result.Failure)
		}
		result.Blocked = baseline.Require(t)
		result.Verified = int(r.verified.Load())
		result.Heap, result.Resident = privateMemory(t)
	}
}

func privateMemory(t *testing.T) (heap, resident int) {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return int(stats.HeapAlloc), kibibytes << 10
}

// rank is a worker's part in one job.
type rank struct {
	order
	t        *testing.T
	group    *job.Group
	device   *device.Device
	opened   []io.Closer // by the work
	outcomes *json.Encoder
	verified atomic.Int64
}

// activity goes on beside the others. Its abandon tells the other ranks that it has failed here.
type activity struct {
	run     func(context.Context) error
	abandon func(cause error)
}

func (r *rank) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if r.struckBy(cancellation) {
		defer time.AfterFunc(r.After, cancel).Stop()
	}
	options := job.Options{Name: r.Job, Rank: r.Rank, Size: ranks, Apart: r.Transport == "tcp", Join: r.Joins, Silence: r.Fault.silence()}
	if r.Fault.harmful() {
		options.Timeout = 2 * time.Second // the victim may never come
	}
	r.group, err = job.Join(ctx, options)
	if err != nil {
		return err
	}
	defer func() { r.close(r.group) }()
	err = r.openDevice()
	if err == nil {
		defer r.close(r.device)
	}
	if err := r.group.Vote(ctx, err); err != nil {
		return err
	}
	switch {
	case r.Fault == mismatch:
		err = r.mismatch(ctx)
	case !r.Fault.replaces() || r.Joins:
	case r.Rank == r.Victim:
		return r.getLost(ctx)
	default:
		err = r.replaceVictim(ctx)
	}
	if err != nil {
		return err
	}
	r.Rank = r.group.Rank()
	return r.work(ctx)
}

// work closes all that it opens.
func (r *rank) work(ctx context.Context) error {
	defer func() {
		for _, object := range slices.Backward(r.opened) {
			r.close(object)
		}
		r.opened = nil
	}()
	var activities []activity
	for _, prepare := range []func(context.Context) (activity, error){r.collectives, r.oneSided, r.transfers} {
		a, err := prepare(ctx)
		if err := r.group.Vote(ctx, err); err != nil {
			return err
		}
		activities = append(activities, a)
	}
	if r.struckBy(busy) {
		for start := time.Now(); time.Since(start) < busy.silence()*3/2; {
			runtime.Gosched()
		}
	}
	// None ends another's waits, so each must notice a lost rank by itself.
	err := errors.Join(testutil.Each(len(activities), func(i int) error {
		err := activities[i].run(ctx)
		if err != nil {
			activities[i].abandon(err)
		}
		return err
	})...)
	if err != nil {
		return err
	}
	return r.group.Barrier(ctx)
}

func (r *rank) struckBy(m fault) bool { return r.Fault == m && r.Victim == r.Rank }

func (r *rank) openDevice() (err error) {
	if backend := r.Backends[r.Rank]; backend == host.Name {
		watched := faults.Wrap(host.Driver())
		r.t.Cleanup(func() { assert.NoError(r.t, watched.Check()) })
		if r.struckBy(driverFault) {
			watched.FailAt(r.FailedCall)
		}
		r.device, err = device.OpenDriver(watched, 0, device.Options{})
	} else {
		simulator, controlErr := sim.Control(backend)
		require.NoError(r.t, controlErr)
		before := len(simulator.Violations())
		r.t.Cleanup(func() { assert.Empty(r.t, simulator.Violations()[before:], "misuse of the driver") })
		r.t.Cleanup(simulator.Trace) // which drops the record, and a fault that never came
		if r.struckBy(driverFault) {
			const outOfMemory = 2
			simulator.FailAt(outOfMemory, r.FailedCall)
		}
		r.device, err = device.Open(backend, r.Rank, device.Options{})
	}
	return err
}

// close tries again where the one injected fault may have hit it.
func (r *rank) close(object io.Closer) {
	err := object.Close()
	if err != nil && r.struckBy(driverFault) {
		err = object.Close()
	}
	assert.NoError(r.t, err, "closing a %T", object)
}

// checkData passes on a failure to read the data. Data that was read must be right, whatever has happened.
func (r *rank) checkData(what string, bytes, wrong int, err error) error {
	if err == nil && wrong > 0 {
		err = fmt.Errorf("%s: %d wrong, and no error", what, wrong)
		r.t.Error(err)
	}
	if err == nil {
		r.verified.Add(int64(bytes))
	}
	return err
}
