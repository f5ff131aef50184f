package conformance

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/verify/workload"
)

// tryCollective varies one thing at a time: type and operator, root, and size.
func tryCollective(collective workload.Collective) func(*rank) {
	return func(r *rank) {
		g := r.fixture(r.comm(), largeBytes+smallRoom)
		types := workload.Types
		if collective.Reduces() {
			types = slices.DeleteFunc(slices.Clone(types), workload.IsFP8)
		}
		g.tryTypes(collective, types)

		t := workload.Trial{Collective: collective, Type: ccl.Float32, Count: fewElements}
		for ; collective.Rooted() && t.Root < r.size; t.Root++ {
			g.tryInPlaceAndNot(t)
		}
		t.Root, g.skew = r.size/2, 1
		for _, stream := range []*device.Stream{nil, r.stream()} {
			for _, t.Count = range []int{0, 1, block / 16} {
				g.on(stream).tryInPlaceAndNot(t)
			}
		}
		t.Count = largeBytes / t.Type.Size() / collective.Blocks(r.size)
		g.tryInPlaceAndNot(t)
	}
}

func (g fixture) tryTypes(collective workload.Collective, types []ccl.DataType) {
	for _, dataType := range types {
		for _, op := range collective.Operators(workload.Ops) {
			g.tryInPlaceAndNot(workload.Trial{Collective: collective, Type: dataType, Op: op, Count: fewElements})
		}
	}
}

func reduceFP8(r *rank) {
	g := r.fixture(r.comm(), smallRoom)
	for _, collective := range workload.Collectives {
		if collective.Reduces() {
			g.tryTypes(collective, []ccl.DataType{ccl.Float8E4M3, ccl.Float8E5M2})
		}
	}
}

func (g fixture) tryAverages(count int) {
	for _, t := range workload.Averages(smallSum().Collective.TypesOn(g.comm, workload.Types), count, g.comm.Size()-1) {
		g.try(t)
	}
}

// averageExtremes has sums that overflow the type, and averages that do not.
func averageExtremes(r *rank) {
	g := r.fixture(r.comm(), smallRoom)
	g.tryAverages(fewElements)
	g.on(r.stream()).tryAverages(fewElements)
}

// averageAlone has one element more than divides among a GPU's blocks. A library may
// have a path of its own for one rank.
func averageAlone(r *rank) { r.fixture(r.comm(), r.size*block).tryAverages(4097) }

// tryOddTeam has a number of ranks that no tree or butterfly fits, and that an average cannot shift by.
func tryOddTeam(r *rank) {
	g := r.fixture(r.comm(), smallRoom)
	g.tryEach(fewElements)
	g.tryTypes(smallSum().Collective, []ccl.DataType{ccl.Int8, ccl.Uint64, ccl.BFloat16, ccl.Float32})
}

func tryBlockingOption(r *rank) {
	g := r.fixture(r.commWith(ccl.Options{Driver: r.library, Blocking: true}), smallRoom)
	g.tryEach(fewElements)
	g.on(r.stream()).tryEach(fewElements)
}

// tryInOneProcess allocates and frees only between barriers: on a GPU either may wait
// for a kernel of another rank, which waits for this one.
func tryInOneProcess(r *rank) {
	g := r.fixture(r.comm(), smallRoom).on(r.stream())
	r.barrier()
	g.tryEach(fewElements)
	r.barrier()
}

func tryHostMemory(r *rank) {
	comm := r.comm()
	r.fixtureOn(comm, r.alloc(device.HostMemory, smallRoom), r.alloc(device.HostMemory, smallRoom)).tryEach(fewElements)
	r.fixtureOn(comm, r.alloc(device.PinnedMemory, smallRoom), r.alloc(device.PinnedMemory, smallRoom)).on(r.stream()).tryEach(fewElements)
	values := []int{r.number + 1, -1}
	check(ccl.AllReduce(r.ctx, comm, values, values, ccl.Sum))
	expect(slices.Equal(values, []int{r.size * (r.size + 1) / 2, -r.size}), "the sum of a Go slice is %v", values)
}

// exchangeUnevenParts has parts that differ in each direction, are empty, lie in
// reverse and leave gaps. Their slices are reused as soon as the call returns.
func exchangeUnevenParts(r *rank) {
	const slot = 1024
	count := func(from, to int) int { return (1 + from + 2*to) % 4 * 211 }
	comm, stream := r.comm(), r.stream()
	send := r.allocWith(device.DeviceMemory, pattern(r.number, r.size*slot))
	recv := r.alloc(device.DeviceMemory, r.size*slot)
	for _, stalled := range []bool{false, true} {
		want := filled(guardValue, recv.Len())
		r.write(recv, want)
		var sendParts, recvParts []ccl.Part
		for peer := range r.size {
			from := ccl.Part{Offset: (r.size-1-peer)*slot + 3, Count: count(peer, r.number)}
			sendParts, recvParts = append(sendParts, ccl.Part{Offset: peer * slot, Count: count(r.number, peer)}), append(recvParts, from)
			copy(want[from.Offset:], pattern(peer, r.size*slot)[r.number*slot:][:from.Count])
		}
		release := stallIf(stalled, stream)
		check(comm.AllToAllV(r.ctx, send, sendParts, recv, recvParts, ccl.Uint8, stream))
		clear(sendParts)
		clear(recvParts)
		r.resume(release, stream)
		r.expectContent(recv, want, "parts of uneven size")
	}
}

// tryUnevenCounts has parts that are empty, lie in reverse and leave gaps.
func tryUnevenCounts(r *rank) {
	const slot = 1024
	comm, size := r.comm(), r.size*slot
	parts := make([]ccl.Part, r.size)
	for peer := range parts {
		parts[peer] = ccl.Part{Offset: (r.size-1-peer)*slot + 3, Count: (peer + 2) % 3 * 211}
	}
	mine, input := parts[r.number], pattern(r.number, size)
	whole, apart := r.alloc(device.DeviceMemory, size), r.alloc(device.DeviceMemory, mine.Count)
	gathered := filled(guardValue, size)
	for peer, part := range parts {
		copy(gathered[part.Offset:], pattern(peer, size)[:part.Count])
	}
	for _, stream := range []*device.Stream{nil, r.stream()} {
		for _, own := range []device.Span{apart, whole.Slice(mine.Offset, mine.Count)} {
			r.write(whole, filled(guardValue, size))
			r.write(own, input[:mine.Count])
			check(comm.AllGatherV(r.ctx, own, whole, parts, ccl.Uint8, stream))
			r.expectAfter(stream, whole, gathered, "an all-gather of uneven counts")
			r.write(whole, input)
			check(comm.ReduceScatterV(r.ctx, whole, parts, own, ccl.Uint8, ccl.Sum, stream))
			r.expectAfter(stream, own, r.sumOfPatterns(size)[mine.Offset:][:mine.Count], "a reduce-scatter of uneven counts")
		}
	}
	parts = ccl.PartsOf(slices.Repeat([]int{1}, r.size))
	if r.number == 1 {
		parts[0].Count = 0
	}
	r.barrier()
	if r.size > 2 {
		err := comm.AllGatherV(r.ctx, whole.Slice(r.number, 1), whole, parts, ccl.Uint8, nil)
		if err == nil { // between machines, a library may get a call before it is compared
			err = comm.Barrier(r.ctx, nil)
		}
		expectClass(err, errs.ErrInvalidArgument, "an all-gather whose counts differ")
		named, ok := errors.AsType[*errs.RankError](err)
		expect(ok && named.Rank == 1, "the error does not name rank 1, whose counts differ: %v", err)
	}
}

// expectAfter is expectResult for a stream that may be nil.
func (r *rank) expectAfter(stream *device.Stream, span device.Span, want []byte, what string) {
	if stream != nil {
		check(stream.Wait(r.ctx))
	}
	r.expectContent(span, want, what)
}

func barrierHoldsEveryRank(r *rank) {
	comm, stream := r.comm(), r.stream()
	check(comm.Barrier(r.ctx, nil))
	for late := range r.size {
		release := stallIf(r.number == late, stream)
		check(comm.Barrier(r.ctx, stream))
		expectPending(stream, fmt.Sprintf("a stream in a barrier that rank %d has not come to", late))
		r.barrier()
		r.resume(release, stream)
	}
	passed := make(chan error, 1)
	if r.number != 0 {
		go func() { passed <- comm.Barrier(r.ctx, nil) }()
		time.Sleep(settleTime)
		expect(len(passed) == 0, "a barrier returned before rank 0 came to it")
	}
	r.barrier()
	if r.number == 0 {
		passed <- comm.Barrier(r.ctx, nil)
	}
	check(<-passed)
}

// collectivesKeepStreamOrder queues all rounds at once through one buffer, so only the stream orders them.
func collectivesKeepStreamOrder(r *rank) {
	const rounds, size = 8, 4099
	comm, stream := r.comm(), r.stream()
	input := r.allocWith(device.DeviceMemory, pattern(r.number, rounds*size))
	send, recv := r.allocWith(device.DeviceMemory, filled(0, size)), r.allocWith(device.DeviceMemory, filled(0, size))
	output, view := r.pinned(rounds * size)
	check(comm.AllReduce(r.ctx, send, recv, ccl.Uint8, ccl.Sum, stream))
	check(stream.Wait(r.ctx))

	release := stall(stream)
	for round := range rounds {
		check(stream.Copy(send, input.Slice(round*size, size)))
		check(comm.AllReduce(r.ctx, send, recv, ccl.Uint8, ccl.Sum, stream))
		check(stream.Copy(output.Slice(round*size, size), recv))
	}
	r.resume(release, stream)
	expectBytes(view, r.sumOfPatterns(rounds*size), "sums between copies on one stream")

	// A copy from a Go slice may block until the calls before it are done, so they must not need its caller.
	time.AfterFunc(settleTime, stall(stream))
	for range 2 {
		check(comm.AllReduce(r.ctx, send, recv, ccl.Uint8, ccl.Sum, stream))
	}
	check(stream.Copy(recv, device.SpanOf(filled(1, size))))
	r.expectResult(stream, recv, filled(1, size), "a copy from a Go slice behind sums")
}

// callsKeepOrderAcrossStreams feeds the result of a stalled call to a later one on an idle stream.
func callsKeepOrderAcrossStreams(r *rank) {
	comm := r.comm()
	first, second := r.stream(), r.stream()
	send := r.allocWith(device.DeviceMemory, pattern(r.number, block))
	sum, result := r.alloc(device.DeviceMemory, block), r.alloc(device.DeviceMemory, block)
	for _, stalled := range []bool{false, true} {
		check(r.dev.Fill(sum, 0))
		release := stallIf(stalled, first)
		check(comm.AllReduce(r.ctx, send, sum, ccl.Uint8, ccl.Sum, first))
		check(comm.Broadcast(r.ctx, sum, result, ccl.Uint8, 0, second))
		if stalled {
			expectPending(second, "a call behind a stalled one on another stream")
		}
		r.resume(release, second)
		r.expectResult(first, result, r.sumOfPatterns(block), "the broadcast of a sum from another stream")
	}
}

// sumOfPatterns adds the bytes of each rank's pattern.
func (r *rank) sumOfPatterns(size int) []byte {
	sum := make([]byte, size)
	for rank := range r.size {
		for i, term := range pattern(rank, size) {
			sum[i] += term
		}
	}
	return sum
}

func splitCommunicator(r *rank) {
	parent := r.comm()
	halves := keep(r, must(parent.Split(r.ctx, r.number%2, -r.number)))
	size := (r.size + 1 - r.number%2) / 2
	expect(halves.Size() == size && halves.Rank() == size-1-r.number/2, "the split made this rank %d of %d", halves.Rank(), halves.Size())
	color := 0
	if r.number == 0 {
		color = ccl.NoColor
	}
	rest := must(parent.Split(r.ctx, color, 0))
	expect((rest == nil) == (r.number == 0), "a split that leaves out rank 0 returned %v", rest)
	r.expectWorking(parent)
	r.barrier()
	check(parent.Close())
	r.fixture(halves, smallRoom).tryEach(fewElements)
	r.barrier() // two communicators of one GPU must not run at once
	if rest != nil {
		r.expectWorking(keep(r, rest))
	}
}
