package conformance

import (
	"errors"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/symmem"
)

// signalRounds is how often signals and barriers are used over again.
const signalRounds = 8

func (r *rank) symmetric(size int) *symmem.Memory {
	return keep(r, must(symmem.Alloc(r.ctx, r.group, r.dev, size, symmem.Options{})))
}

// expectSymmetric also holds the backend to its claim of multicast, which symmem would do without.
func (r *rank) expectSymmetric(memory *symmem.Memory) {
	r.expectShared(memory.Local(), memory.Peer)
	if support := memory.MulticastSupported(); support.Supported {
		r.expectFanOut(memory.Local(), func(data []byte) { r.write(memory.Multicast().Slice(0, len(data)), data) })
	} else {
		expect(!r.teamHasMulticast(), "multicast is claimed, but %s", support.Reason)
	}
	check(memory.Drain(r.ctx))
}

// teamHasMulticast is collective.
func (r *rank) teamHasMulticast() bool {
	var lack error
	if !r.has(device.CapMulticast) || r.size > len(r.request.Team) {
		lack = errs.ErrNotSupported
	}
	return r.group.Vote(r.ctx, lack) == nil
}

func allocSymmetric(r *rank) { r.expectSymmetric(r.symmetric(block)) }

func mapSymmetric(r *rank) {
	const offset = 4096 + 256
	span := r.alloc(device.ShareableMemory, offset+block).Slice(offset, block)
	r.expectSymmetric(keep(r, must(symmem.Register(r.ctx, r.group, r.dev, span, symmem.Options{}))))
}

func signalFromHost(r *rank) {
	memory := r.symmetric(block)
	for round := range signalRounds {
		r.write(memory.Peer(r.next()), pattern(round*r.size+r.number, block))
		check(memory.Signal(r.next(), 1, 1, nil))
		check(memory.WaitValue(r.ctx, r.previous(), 1, uint64(round+1), nil))
		r.expectContent(memory.Local(), pattern(round*r.size+r.previous(), block), fmt.Sprint("the data before signal ", round+1))
		check(memory.Barrier(r.ctx, nil))
	}
}

// signalFromStreams queues all rounds at once, so only signals and barriers order them.
func signalFromStreams(r *rank) {
	memory, stream := r.symmetric(block), r.stream()
	input := r.allocWith(device.DeviceMemory, pattern(r.number, signalRounds*block))
	output, view := r.pinned(signalRounds * block)
	release := stallIf(r.number == 0, stream)
	for round := range signalRounds {
		check(stream.Copy(memory.Peer(r.next()), input.Slice(round*block, block)))
		check(memory.Signal(r.next(), 0, 1, stream))
		check(memory.WaitValue(r.ctx, r.previous(), 0, uint64(round+1), stream))
		check(stream.Copy(output.Slice(round*block, block), memory.Local()))
		check(memory.Barrier(r.ctx, stream))
	}
	expectPending(stream, "a stream in a barrier that rank 0 has not come to")
	r.barrier()
	r.resume(release, stream)
	expectBytes(view, pattern(r.previous(), signalRounds*block), "data passed between streams")
	check(memory.Drain(r.ctx))
}

func abortReleasesWaits(r *rank) {
	memory, stream := r.symmetric(block), r.stream()
	check(memory.WaitValue(r.ctx, r.next(), 0, 1, stream))
	r.barrier()
	if r.number == 0 {
		memory.Abort(errors.New("the case gives up"))
	}
	expectClass(stream.Wait(r.ctx), errs.ErrAborted, "a stream's wait on aborted memory")
	expectClass(memory.Barrier(r.ctx, nil), errs.ErrAborted, "a barrier on aborted memory")
}

func surviveDeadRank(r *rank) {
	memory := r.symmetric(block)
	stream := r.stream()
	victim := r.size - 1
	data := pattern(1, block)
	if r.number == victim {
		r.write(memory.Local(), data)
		for survivor := range victim {
			check(memory.WaitValue(r.ctx, survivor, 0, 1, nil))
		}
		r.die()
	}
	check(memory.WaitValue(r.ctx, victim, 0, 1, stream))
	check(memory.Signal(victim, 0, 1, nil))
	expectClass(stream.Wait(r.ctx), errs.ErrPeerLost, "a stream's wait for a dead rank")
	expectClass(memory.WaitValue(r.ctx, victim, 1, 1, nil), errs.ErrPeerLost, "the host's wait for a dead rank")
	r.expectContent(memory.Peer(victim), data, "the memory of a dead rank")
}
