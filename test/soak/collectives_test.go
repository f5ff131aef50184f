//go:build cgo && gpu

package soak

import (
	"context"
	"math/rand/v2"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/verify/workload"
)

const (
	windows, callsInEach = 3, 8
	countBits            = 16
	bufferBytes          = ranks * 8 << countBits
)

func (r *rank) collectives(ctx context.Context) (activity, error) {
	comm, err := ccl.New(ctx, r.group, r.device, ccl.Options{Transport: r.Transport})
	if err != nil {
		return activity{}, err
	}
	r.opened = append(r.opened, comm)
	stream, err := r.device.NewStream()
	if err != nil {
		return activity{}, err
	}
	r.opened = append(r.opened, stream)
	c := caller{r, comm, stream, workload.NewVerifier(r.device), rand.New(rand.NewPCG(r.Seed, 1))}
	return activity{abandon: comm.Abort, run: func(ctx context.Context) (err error) {
		for i := 0; i < windows && err == nil; i++ {
			err = c.onNewMemory(ctx)
		}
		return err
	}}, nil
}

// caller draws the same calls on every rank.
type caller struct {
	*rank
	comm     *ccl.Comm
	stream   *device.Stream
	verifier *workload.Verifier
	random   *rand.Rand
}

func (c caller) onNewMemory(ctx context.Context) (err error) {
	inWindow := c.random.IntN(3) > 0 && c.comm.Supports(ccl.CapWindowRegister).Supported
	var buffer *device.Buffer
	if inWindow {
		buffer, err = c.comm.MemAlloc(2 * bufferBytes)
	} else {
		buffer, err = c.device.Alloc(device.DeviceMemory, 2*bufferBytes)
	}
	if err != nil {
		return err
	}
	defer c.close(buffer)
	if inWindow {
		window, err := c.comm.WindowRegister(ctx, buffer.Span(), ccl.WindowOptions{})
		if err != nil {
			return err
		}
		defer c.close(window)
	}
	for range callsInEach {
		if err := c.call(ctx, buffer.Span()); err != nil {
			c.comm.Abort(err) // or the stream's work could keep the memory busy
			return err
		}
	}
	return nil
}

func (c caller) call(ctx context.Context, memory device.Span) error {
	collective := pick(c.random, workload.Collectives)
	trial := workload.Trial{
		Collective: collective, Type: pick(c.random, collective.TypesOn(c.comm, workload.Types)), Op: pick(c.random, workload.Ops),
		Root: c.random.IntN(ranks), Count: spread(c.random, countBits), InPlace: c.random.IntN(2) == 0,
	}
	stream := pick(c.random, []*device.Stream{nil, c.stream})
	call := workload.NewCall(trial, c.comm, stream, memory.Slice(0, bufferBytes), memory.Slice(bufferBytes, bufferBytes))
	if err := c.verifier.Load(call); err != nil {
		return err
	}
	if err := call.Repeat(ctx, 1); err != nil {
		return err
	}
	wrong, err := c.verifier.CountWrong(call)
	return c.checkData(trial.String(), call.Recv.Len(), wrong, err)
}
