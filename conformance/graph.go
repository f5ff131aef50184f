package conformance

import (
	"context"
	"fmt"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/verify/workload"
)

const replays = 5

func (r *rank) capture(stream *device.Stream, record func()) *device.Graph {
	check(stream.BeginCapture())
	record()
	return keep(r, must(stream.EndCapture()))
}

func (r *rank) replay(stream *device.Stream, graph *device.Graph) {
	check(stream.Replay(r.ctx, graph))
	check(stream.Wait(r.ctx))
}

// replayCopies has a second stream join the capture, and a third replay it.
func replayCopies(r *rank) {
	input, in := r.pinned(block)
	output, out := r.pinned(4 * block)
	onDevice, part := r.alloc(device.DeviceMemory, 2*block), func(i int) device.Span { return output.Slice(i*block, block) }
	first, second, third := r.stream(), r.stream(), r.stream()
	event := keep(r, must(r.dev.NewEvent(device.EventOptions{})))
	clear(out)
	graph := r.capture(first, func() {
		check(first.Copy(onDevice.Slice(0, block), input))
		check(first.Record(event))
		check(second.WaitEvent(event))
		check(second.Fill(onDevice.Slice(block, block), 7))
		check(second.Record(event))
		check(first.Fill(part(2), 9))
		check(first.Copy(part(3), input))
		check(first.WaitEvent(event))
		check(first.CopyBatch([]device.Piece{{Dst: part(0), Src: onDevice.Slice(0, block)}, {Dst: part(1), Src: onDevice.Slice(block, block)}}))
	})
	check(first.Wait(r.ctx))
	check(second.Wait(r.ctx))
	expectBytes(out, filled(0, len(out)), "the output before any replay")
	for round := range replays {
		copy(in, pattern(round, block))
		clear(out)
		r.replay([]*device.Stream{first, third}[round%2], graph)
		for i, want := range [][]byte{in, filled(7, block), filled(9, block), in} {
			expectBytes(out[i*block:][:block], want, fmt.Sprintf("part %d after replay %d", i, round))
		}
	}
}

func replayKernel(r *rank) {
	r.needPTX()
	kernel := must(keep(r, must(r.dev.LoadModule(sumCode))).Kernel("sum_slots"))
	in, out, stream := r.alloc(device.DeviceMemory, slotBytes), r.alloc(device.DeviceMemory, slotBytes), r.stream()
	graph := r.capture(stream, func() {
		check(stream.Launch(kernel, slotGrid, device.SpanArg(out), device.SpanArg(in),
			device.ScalarArg(uint64(slotBytes)), device.ScalarArg(uint32(1)), device.ScalarArg(uint32(slotWords))))
	})
	for round := range replays {
		r.write(in, pattern(round, slotBytes))
		r.replay(stream, graph)
		r.expectContent(out, pattern(round, slotBytes), "a replayed kernel's output")
	}
}

// refuseInCapture also allocates, copies and frees meanwhile, which a driver may forbid in a capture.
func refuseInCapture(r *rank) {
	span, stream := r.allocWith(device.DeviceMemory, filled(0, block)), r.stream()
	graph := r.capture(stream, func() {
		check(stream.Fill(span, 3))
		expectClass(stream.Wait(r.ctx), errs.ErrNotSupported, "a wait for a captured stream")
		expectClass(stream.HostFunc(func(context.Context) error { return nil }), errs.ErrNotSupported, "a captured host function")
		expectClass(stream.Copy(span, device.SpanOf(make([]byte, block))), errs.ErrNotSupported, "a captured copy of a Go slice")
		r.scoped(func() {
			r.expectContent(r.allocWith(device.DeviceMemory, pattern(1, block)), pattern(1, block), "memory that is used beside a capture")
		})
	})
	r.replay(stream, graph)
	r.expectContent(span, filled(3, block), "a replay's output")
}

// replayBarriers queues all replays at once, so only the barriers order the ranks.
func replayBarriers(r *rank) {
	memory, stream := r.symmetric(block), r.stream()
	if r.dev.Info().UncapturedValues {
		r.capture(stream, func() {
			check(stream.Fill(memory.Local(), 1))
			expectClass(stream.WriteValue(memory.Local().Slice(0, 8), 1), errs.ErrNotSupported, "a value that the graph would lack")
			expectClass(memory.Barrier(r.ctx, stream), errs.ErrNotSupported, "a barrier that the graph would lack")
		})
		check(memory.Barrier(r.ctx, nil))
		return
	}
	inputs := r.allocWith(device.DeviceMemory, pattern(r.number, replays*block))
	input, output := r.alloc(device.DeviceMemory, block), r.alloc(device.DeviceMemory, block)
	outputs, view := r.pinned(replays * block)
	graph := r.capture(stream, func() {
		check(stream.Copy(memory.Peer(r.next()), input))
		check(memory.Barrier(r.ctx, stream))
		check(stream.Copy(output, memory.Local()))
		check(memory.Barrier(r.ctx, stream))
	})
	r.barrier()
	for round := range replays {
		check(stream.Copy(input, inputs.Slice(round*block, block)))
		check(stream.Replay(r.ctx, graph))
		check(stream.Copy(outputs.Slice(round*block, block), output))
	}
	check(stream.Wait(r.ctx))
	expectBytes(view, pattern(r.previous(), replays*block), "data passed between replays")
	r.barrier()
}

// replayCollectives mixes replays with calls that are not captured.
func replayCollectives(r *rank) {
	g := r.fixture(r.comm(), smallRoom).on(r.stream())
	for _, collective := range workload.Collectives {
		for _, inPlace := range []bool{false, true} {
			trial := workload.Trial{Collective: collective, Type: ccl.Float32, Root: r.size - 1, Count: fewElements, InPlace: inPlace}
			r.scoped(func() {
				graph := r.capture(g.queue, func() { check(g.load(trial).Issue(r.ctx)) })
				for range 2 {
					call := g.load(trial)
					r.replay(g.queue, graph)
					within("in a replay", call.verify)
					g.try(smallSum())
				}
			})
		}
	}
}
