package ccl_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

// startWithWindow never closes anything, as a careless program would not.
func startWithWindow(ctx context.Context, size int) (*ccl.Comm, device.Span, error) {
	rank, err := halyard.Init(ctx, halyard.Options{})
	if err != nil {
		return nil, device.Span{}, err
	}
	buffer, err := rank.Comm.MemAlloc(size)
	if err != nil {
		return nil, device.Span{}, err
	}
	_, err = rank.Comm.WindowRegister(ctx, buffer.Span(), ccl.WindowOptions{})
	return rank.Comm, buffer.Span(), err
}

// verifyAllReduce has each rank work out all ranks' inputs, and the result, by itself.
func verifyAllReduce(ctx context.Context) error {
	const most = 540_000
	comm, window, err := startWithWindow(ctx, most)
	if err != nil {
		return err
	}
	trials := []trial{{dataType: ccl.Int64, bytes: most}}
	for _, dataType := range allTypes {
		for _, op := range allOps {
			trials = append(trials, trial{dataType: dataType, op: op, bytes: []int{200, 2104}[len(trials)%2], seed: uint64(len(trials))})
		}
	}
	for _, c := range trials {
		c.kind = "AllReduce"
		c.generate(comm.Size())
		want, input := c.model()[0], device.SpanOf(c.inputs[comm.Rank()])
		for _, span := range []device.Span{window.Slice(0, input.Len()), device.SpanOf(make([]uint64, input.Len()/8))} {
			if err := errors.Join(comm.Device().Copy(span, input), c.call(ctx, comm, span, span, nil)); err != nil {
				return err
			}
			if got, _ := device.UnsafeSlice[byte](span); !bytes.Equal(got, want) {
				return fmt.Errorf("wrong result of %s", &c)
			}
		}
	}
	fmt.Println(len(trials), "verified")
	return nil
}

func TestAllReduceOver32Processes(t *testing.T) {
	for _, p := range testutil.StartJob(t, "verify", 32) {
		assert.Equal(t, "51 verified", p.Finish(0))
	}
}

// loopUntilFailure repeats the call that ROUTE names.
func loopUntilFailure(ctx context.Context) error {
	comm, window, err := startWithWindow(ctx, 4<<20)
	if err != nil {
		return err
	}
	stream, err := comm.Device().NewStream()
	slice, half := device.SpanOf(make([]float32, 1<<20)), 2<<20
	reduce := func(span device.Span, stream *device.Stream) error {
		return comm.AllReduce(ctx, span, span, ccl.Float32, ccl.Sum, stream)
	}
	call := map[string]func() error{
		"attached": func() error { return reduce(slice.Slice(0, 8), nil) },
		"direct":   func() error { return reduce(window, nil) },
		"staged":   func() error { return reduce(slice, nil) },
		"stream":   func() error { return errors.Join(reduce(window, stream), reduce(slice, stream), stream.Wait(ctx)) },
		"messages": func() error {
			return comm.Group(ctx, nil, func(g *ccl.Group) {
				g.Send(slice.Slice(0, half), ccl.Uint8, (comm.Rank()+1)%comm.Size())
				g.Recv(slice.Slice(half, half), ccl.Uint8, (comm.Rank()+comm.Size()-1)%comm.Size())
			})
		},
	}[os.Getenv("ROUTE")]
	for round := 0; err == nil; round++ {
		err = call()
		if round == 2 {
			fmt.Println("running")
		}
	}
	return err
}

func TestAKilledRankIsNamedByAllAndLeavesNoFile(t *testing.T) {
	for i, route := range []string{"attached", "direct", "staged", "stream", "messages"} {
		t.Run(route, func(t *testing.T) {
			home, victim := t.TempDir(), i%4
			ranks := testutil.StartJob(t, "loop", 4, "ROUTE="+route, "TMPDIR="+home, "HOME="+home, "XDG_RUNTIME_DIR="+home)
			for _, p := range ranks {
				require.Equal(t, "running", p.Line())
				// Other programs may use /dev/shm meanwhile, so ask what this one has mapped.
				maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.Process.Pid))
				require.NoError(t, err)
				assert.NotRegexp(t, `rw-s \S+ \S+ \S+ +/([^m]|m[^e])`, string(maps), "shared memory with a name")
			}
			ranks[victim].Signal(syscall.SIGKILL)
			for rank, p := range ranks {
				if rank != victim {
					assert.Contains(t, p.Finish(1), fmt.Sprintf("aborted: rank %d: died", victim))
				}
			}
			left, err := os.ReadDir(home)
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}

func reduceOnceAndExit(ctx context.Context) error {
	comm, window, err := startWithWindow(ctx, 1<<20)
	if err != nil {
		return err
	}
	return comm.Reduce(ctx, window, device.SpanOf(make([]byte, 1<<20)), ccl.Uint8, ccl.Avg, 2, nil)
}

func TestARankThatHasDoneItsPartMayExitWithoutClosing(t *testing.T) {
	for range 5 {
		for _, p := range testutil.StartJob(t, "once", 5) {
			assert.Empty(t, p.Finish(0))
		}
	}
}
