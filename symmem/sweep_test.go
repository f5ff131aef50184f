package symmem_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/symmem"
)

const sweepRanks = 4

// setUps are the ways to make a memory that the sweeps go through.
var setUps = map[string]func(w *world) func() []error{
	"Alloc": func(w *world) func() []error {
		return func() []error { return w.tryAlloc(64, symmem.Options{}) }
	},
	"Register with multicast required": func(w *world) func() []error {
		buffers := w.buffers(4096)
		return func() []error {
			return w.tryMap(symmem.Options{Multicast: symmem.MulticastRequired}, func(rank int) device.Span { return buffers[rank].Span().Slice(64, 64) })
		}
	},
}

// sweep calls try for each driver call that the phase makes on each rank, and
// requires that nothing is left afterwards. Phase 0 is set-up and 1 teardown.
func sweep(t *testing.T, phase int, try func(w *world, setUp func() []error, rank, index int, call string)) {
	for name, prepare := range setUps {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, sweepRanks)
			setUp, held, cases := prepare(w), testutil.Held(t), 0
			for rank, backend := range w.drivers {
				var calls [2][]string
				live := backend.Live()
				backend.Inject(nil)
				require.NoError(t, errors.Join(setUp()...))
				calls[0] = backend.Calls()
				backend.Inject(nil)
				w.closeAll()
				calls[1] = backend.Calls()
				require.Contains(t, calls[phase], []string{"BindMulticast", "UnbindMulticast"}[phase])

				for index, call := range calls[phase] {
					try(w, setUp, rank, index, call)
					for _, other := range w.drivers {
						require.Equal(t, live, other.Live(), "after failing %s, call %d of rank %d", call, index, rank)
					}
					testutil.RequireHeld(t, held)
					cases++
				}
			}
			t.Logf("%d cases", cases)
		})
	}
}

func (w *world) closeAll() {
	for _, m := range w.memories {
		require.NoError(w.t, m.Close())
	}
}

func TestEverySetUpFaultGivesOneResultAndLeavesNothing(t *testing.T) {
	sweep(t, 0, func(w *world, setUp func() []error, rank, index int, call string) {
		t := w.t
		w.drivers[rank].FailAt(index)
		results := setUp()
		require.Equal(t, []string{call}, w.drivers[rank].Fired())
		w.drivers[rank].Inject(nil)
		named := fmt.Sprintf(`rank %d: .*%s failed \(INJECTED`, rank, call)
		if errors.Join(results...) != nil {
			assert.Regexp(t, named, testutil.SameError(t, results, errs.ErrOutOfMemory))
			return
		}
		// Only the optional parts may be lost: multicast, and the signals' registration.
		if call != "RegisterHost" && call != "HostDevicePointer" {
			assert.Regexp(t, named, w.memories[0].MulticastSupported().Reason)
		}
		w.requireWorking()
		w.closeAll()
	})
}

func TestEveryTeardownFaultIsReportedAndASecondCloseLeavesNothing(t *testing.T) {
	sweep(t, 1, func(w *world, setUp func() []error, rank, index int, call string) {
		require.NoError(w.t, errors.Join(setUp()...))
		w.drivers[rank].FailAt(index)
		for closer, err := range testutil.Each(w.size, func(rank int) error { return w.memories[rank].Close() }) {
			if closer == rank {
				require.ErrorContains(w.t, err, call+" failed")
			} else {
				require.NoError(w.t, err)
			}
		}
		require.NoError(w.t, w.memories[rank].Close())
		w.drivers[rank].Inject(nil)
	})
}

func TestAFaultInTheRollbackIsLeftToTheDevicesClose(t *testing.T) {
	probe := newWorld(t, 2)
	probe.drivers[1].Inject(nil)
	probe.alloc(64)
	for first := range probe.drivers[1].Calls() {
		for second, fired := first+1, 2; fired == 2; second++ {
			t.Run(fmt.Sprint(first, "+", second), func(t *testing.T) {
				w := newWorld(t, 2) // its clean-up closes the devices and finds any leak
				w.drivers[1].FailAt(first, second)
				results := w.tryAlloc(64, symmem.Options{})
				fired = len(w.drivers[1].Fired())
				w.drivers[1].Inject(nil)
				assert.Equal(t, results[0] == nil, results[1] == nil)
			})
		}
	}
}
