package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

func streamDefersWork(r *rank) {
	data := pattern(1, block)
	src, plain := r.allocWith(device.DeviceMemory, data), r.alloc(device.DeviceMemory, block)
	copied, copiedView := r.pinned(block)
	painted, paintedView := r.pinned(block)
	stream, other := r.stream(), r.stream()
	check(other.Fill(plain, 1)) // a driver may load its code for this on first use
	check(other.Wait(r.ctx))

	release := stall(stream)
	check(stream.Copy(copied, src))
	check(stream.Fill(painted, 2))
	expectPending(stream, "a stalled stream")
	expectBytes(copiedView, filled(0, block), "the target of a copy that should still wait")
	expectBytes(paintedView, filled(0, block), "the target of a fill that should still wait")
	check(other.Fill(plain, 3)) // not awaited yet, since the streams may share a hardware queue
	r.resume(release, stream)
	r.expectResult(other, plain, filled(3, block), "a fill beside a stalled stream")
	expect(must(stream.Done()), "a stream is not done after a wait for it")
	expectBytes(copiedView, data, "a queued copy")
	expectBytes(paintedView, filled(2, block), "a queued fill")
}

// streamKeepsOrder passes every step's data through one buffer.
func streamKeepsOrder(r *rank) {
	const steps, size = 64, 1024
	scratch, stream := r.allocWith(device.DeviceMemory, filled(0, size)), r.stream()
	want := pattern(1, steps*size)
	input := r.allocWith(device.PinnedMemory, want)
	output, view := r.pinned(steps * size)
	release := stall(stream)
	for step := range steps {
		check(stream.Copy(scratch, input.Slice(step*size, size)))
		check(stream.Fill(scratch.Slice(0, size/2), byte(step)))
		check(stream.Copy(output.Slice(step*size, size), scratch))
		copy(want[step*size:], filled(byte(step), size/2))
	}
	r.resume(release, stream)
	expectBytes(view, want, "copies and fills that depend on their order")
}

// usePriorityStream opens the backend itself, since the injector passes on no priority.
func usePriorityStream(r *rank) {
	r.dev = keep(r, must(device.OpenDriver(r.backend, r.request.Team[0], device.Options{})))
	data := pattern(1, block)
	src := r.allocWith(device.DeviceMemory, data)
	copied, view := r.pinned(block)
	stream := keep(r, must(r.dev.NewStreamWith(device.StreamOptions{HighPriority: true})))
	release := stall(stream)
	check(stream.Copy(copied, src))
	expectPending(stream, "a stalled stream of high priority")
	r.resume(release, stream)
	expectBytes(view, data, "a copy on a stream of high priority")
}

func hostFunctionsRunInOrder(r *rank) {
	const steps = 32
	word, view := r.pinned(1)
	stream := r.stream()
	var mu sync.Mutex // the race detector cannot see a device's order
	var seen, want []byte
	for step := range byte(steps) {
		want = append(want, step+1)
		check(stream.Fill(word, step+1))
		check(stream.HostFunc(func(context.Context) error {
			mu.Lock()
			defer mu.Unlock()
			seen = append(seen, view[0])
			return nil
		}))
	}
	check(stream.Wait(r.ctx))
	mu.Lock()
	defer mu.Unlock()
	expect(slices.Equal(seen, want), "host functions saw the fills before them as %v", seen)
}

func streamFailsAlone(r *rank) {
	cause := errors.New("the host function's error")
	span := r.alloc(device.DeviceMemory, block)
	failing, aborted := r.stream(), r.stream()
	sound := r.stream()
	check(failing.HostFunc(func(context.Context) error { return cause }))
	expectClass(failing.Wait(r.ctx), cause, "waiting for a failed stream")
	expectClass(failing.Fill(span, 1), cause, "queueing on a failed stream")

	check(aborted.HostFunc(func(ctx context.Context) error { <-ctx.Done(); return nil }))
	aborted.Abort(cause)
	expectClass(aborted.Wait(r.ctx), cause, "waiting for an aborted stream")

	check(sound.Submit(nil, []device.Span{span}, func() error { return sound.Fill(span, 2) }))
	r.expectResult(sound, span, filled(2, block), "a fill after other streams failed")
}

func closeWaitsForWork(r *rank) {
	r.dev = keep(r, must(device.OpenDriver(r.injector, 0, device.Options{CloseTimeout: settleTime})))
	data := pattern(1, block)
	buffer := must(r.dev.Alloc(device.DeviceMemory, block))
	r.write(buffer.Span(), data)
	output, view := r.pinned(block)
	stream := r.stream()
	release := stall(stream)
	check(stream.Copy(output, buffer.Span()))
	expectClass(buffer.Close(), errs.ErrBusy, "closing a buffer with a copy pending")
	r.resume(release, stream)
	check(buffer.Close())
	expectBytes(view, data, "a copy from a buffer that was closed meanwhile")
}

func wrapForeignStream(r *rank) {
	if !r.dev.Info().ForeignStreams {
		skipf("the backend takes no streams but its own")
	}
	output, view := r.pinned(block)
	own := r.stream()
	r.scoped(func() {
		wrapped := keep(r, must(r.dev.WrapStream(own.UnsafeHandle())))
		release := stall(own)
		check(wrapped.Fill(output, 1))
		expectPending(wrapped, "the wrapper of a stalled stream")
		release()
	})
	expectBytes(view, filled(1, block), "a fill on a wrapped stream")
	for i, stream := range []*device.Stream{own, keep(r, must(r.dev.WrapStream(0)))} {
		check(stream.Fill(output, byte(2+i)))
		check(stream.Wait(r.ctx))
		expectBytes(view, filled(byte(2+i), block), fmt.Sprintf("a fill on stream %#x", stream.UnsafeHandle()))
	}
}
