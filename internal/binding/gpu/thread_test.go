//go:build cgo && gpu

package gpu_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

// The simulator takes a stream or event of another device than the thread's for a violation.
func TestGoroutinesThatChangeThreadsStayOnTheirDevice(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		devices := []*device.Device{r.open(0), r.open(1), r.open(2), r.open(3)}
		testutil.All(t, 64, func(worker int) (err error) {
			dev := devices[worker%len(devices)]
			var buffer *device.Buffer
			var stream *device.Stream
			var event *device.Event
			for round := range 10 {
				got := make([]byte, 64)
				for _, call := range []func() error{
					func() (err error) { buffer, err = dev.Alloc(device.DeviceMemory, 64); return err },
					func() (err error) { stream, err = dev.NewStream(); return err },
					func() (err error) { event, err = dev.NewEvent(device.EventOptions{}); return err },
					func() error { return stream.Fill(buffer.Span(), byte(worker+round)) },
					func() error { return stream.HostFunc(func(context.Context) error { return nil }) },
					func() error { return stream.Record(event) },
					func() error { return event.Wait(t.Context()) },
					func() error { return dev.Copy(device.SpanOf(got), buffer.Span()) },
					func() error {
						assert.Equal(t, dev.Index(), r.DeviceOf(buffer.Span().UnsafeAddress()))
						return errors.Join(event.Close(), stream.Close(), buffer.Close())
					},
				} {
					time.Sleep(time.Microsecond) // it wakes on any thread
					if err := call(); err != nil {
						return err
					}
				}
				assert.Equal(t, repeat(byte(worker+round), 64), got)
			}
			return nil
		})
	})
}

func TestTheThreadsContextIsLeftAsItWas(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		dev := r.open(1)
		r.open(2)
		for _, current := range []int{2, 1, -1} {
			r.SetCurrent(current)
			before := r.CurrentContext()
			require.Equal(t, current < 0, before == 0)
			require.NoError(t, r.open(3).Fill(r.alloc(dev, device.PinnedMemory, 8), 1))
			require.NoError(t, dev.Fill(r.alloc(dev, device.DeviceMemory, 8), 1))
			r.FailAt(outOfMemory, 0)
			require.Error(t, testutil.Failure(dev.Alloc(device.DeviceMemory, 8)))
			if current < 0 && r.backend == "maca" { // whose threads are on the first device until told otherwise
				after := r.CurrentContext()
				r.SetCurrent(0)
				assert.Equal(t, r.CurrentContext(), after)
			} else {
				assert.Equal(t, before, r.CurrentContext())
			}
		}
	})
}
