package symmem_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

func TestMain(m *testing.M) { testutil.Main(m, testutil.Programs{"barrier": waitForRankOne}) }

// waitForRankOne has all ranks but 1 wait for it in a barrier, in the way that WAIT names.
func waitForRankOne(ctx context.Context) error {
	backend := faults.Wrap(host.Driver())
	if os.Getenv("WAIT") == "host function" {
		backend.Off = []device.Capability{device.CapStreamValues}
	}
	group, joinErr := job.Join(ctx, job.Options{})
	dev, openErr := device.OpenDriver(backend, 0, device.Options{})
	if err := errors.Join(joinErr, openErr); err != nil {
		return err
	}
	memory, allocErr := symmem.Alloc(ctx, group, dev, 8, symmem.Options{})
	stream, streamErr := dev.NewStream()
	if err := errors.Join(allocErr, streamErr); err != nil {
		return err
	}
	fmt.Println("ready")
	if group.Rank() == 1 {
		time.Sleep(time.Hour)
	}
	var err error
	if os.Getenv("WAIT") == "host" {
		err = memory.Barrier(ctx, nil)
	} else {
		err = memory.Barrier(ctx, stream)
		if err == nil {
			err = stream.Wait(ctx)
		}
	}
	fmt.Println(err)
	// These succeed only if the stream was really released.
	return errors.Join(stream.Close(), memory.Close(), dev.Close(), backend.Check())
}

// world is ranks on devices with multicast, each behind its own fault injector.
type world struct {
	t        *testing.T
	size     int
	groups   []*job.Group
	drivers  []*faults.Driver
	devices  []*device.Device
	memories []*symmem.Memory
}

func newWorld(t *testing.T, size int, off ...device.Capability) *world {
	testutil.NoLeaks(t)
	w := &world{t: t, size: size, groups: testutil.Groups(t, size)}
	fabric := testutil.NewFabric(size)
	for rank := range size {
		backend := faults.Wrap(fabric)
		backend.Off = off
		t.Cleanup(func() { assert.NoError(t, backend.Check(), "rank %d", rank) })
		w.drivers = append(w.drivers, backend)
		w.devices = append(w.devices, testutil.Made(device.OpenDriver(backend, rank, device.Options{CloseTimeout: time.Second}))(t))
	}
	return w
}

// setUp makes the memories, to be closed at the end of the test, and returns each rank's error.
func (w *world) setUp(call func(rank int) (*symmem.Memory, error)) []error {
	w.memories = make([]*symmem.Memory, w.size)
	return testutil.Each(w.size, func(rank int) (err error) {
		w.memories[rank], err = call(rank)
		if err == nil {
			testutil.Closing(w.t, w.memories[rank])
		}
		return err
	})
}

func (w *world) tryAlloc(size int, options symmem.Options) []error {
	return w.setUp(func(rank int) (*symmem.Memory, error) {
		return symmem.Alloc(w.t.Context(), w.groups[rank], w.devices[rank], size, options)
	})
}

func (w *world) alloc(size int) []*symmem.Memory {
	if err := errors.Join(w.tryAlloc(size, symmem.Options{})...); err != nil {
		w.t.Fatal(err)
	}
	return w.memories
}

func (w *world) stream(rank int) *device.Stream {
	return testutil.Made(w.devices[rank].NewStream())(w.t)
}

// onStreams runs a test with stream values, and with host functions in their place.
func onStreams(t *testing.T, size int, test func(t *testing.T, w *world)) {
	t.Run("stream values", func(t *testing.T) { test(t, newWorld(t, size)) })
	t.Run("host functions", func(t *testing.T) { test(t, newWorld(t, size, device.CapStreamValues)) })
}
