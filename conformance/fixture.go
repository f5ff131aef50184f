package conformance

import (
	"fmt"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/verify/workload"
)

const (
	// fewElements is the usual count of a block: several vectors, and a multiple of nothing.
	fewElements = 131
	// largeBytes is beyond the buffers through which libraries pass small messages.
	largeBytes = 5<<20 + 12
	// guardBytes lie on each side of an output, and must stay as they are.
	guardBytes, guardValue = 256, 0xa5
	// smallRoom holds any trial of few elements.
	smallRoom = 16 << 10
)

func (r *rank) comm() *ccl.Comm { return r.commWith(ccl.Options{Driver: r.library}) }

func (r *rank) commWith(options ccl.Options) *ccl.Comm {
	comm := must(ccl.New(r.ctx, r.group, r.dev, options))
	r.comms = append(r.comms, comm)
	return keep(r, comm)
}

// fixture runs verified trials on one pair of buffers.
type fixture struct {
	*rank
	comm          *ccl.Comm
	input, output device.Span
	queue         *device.Stream // nil for blocking calls
	skew          int            // elements by which the spans miss the buffers' alignment
	verifier      *workload.Verifier
}

func (r *rank) fixture(comm *ccl.Comm, room int) fixture {
	return r.fixtureOn(comm, r.alloc(device.DeviceMemory, room), r.alloc(device.DeviceMemory, room))
}

func (r *rank) fixtureOn(comm *ccl.Comm, input, output device.Span) fixture {
	return fixture{rank: r, comm: comm, input: input, output: output, verifier: workload.NewVerifier(r.dev)}
}

func (g fixture) on(stream *device.Stream) fixture {
	g.queue = stream
	return g
}

// loaded is a call whose data is in place.
type loaded struct {
	*workload.Call
	fixture fixture
	guards  [2]device.Span
}

func (g fixture) load(t workload.Trial) loaded {
	start, size := guardBytes+g.skew*t.Type.Size(), t.Bytes(g.comm.Size())
	call := workload.NewCall(t, g.comm, g.queue, g.input.Slice(start, size), g.output.Slice(start, size))
	if !t.InPlace {
		size = call.Recv.Len()
	}
	l := loaded{call, g, [2]device.Span{g.output.Slice(start-guardBytes, guardBytes), g.output.Slice(start+size, guardBytes)}}
	for _, guard := range l.guards {
		g.write(guard, filled(guardValue, guardBytes))
	}
	check(g.verifier.Load(call))
	return l
}

func (l loaded) verify() {
	wrong := must(l.fixture.verifier.CountWrong(l.Call))
	expect(wrong == 0, "%s: %d elements of the output are wrong", l, wrong)
	if !l.InPlace {
		changed := must(l.fixture.verifier.CountChanged(l.Call))
		expect(changed == 0, "%s: %d elements of the input have changed", l, changed)
	}
	for _, guard := range l.guards {
		l.fixture.expectContent(guard, filled(guardValue, guardBytes), fmt.Sprint(l, ": the bytes around the output"))
	}
}

func (l loaded) String() string {
	if l.fixture.queue != nil {
		return l.Trial.String() + ", on a stream"
	}
	return l.Trial.String()
}

func (g fixture) try(t workload.Trial) {
	l := g.load(t)
	err := l.Repeat(g.ctx, 1)
	expect(err == nil, "%s: %v", l, err)
	l.verify()
}

func (g fixture) tryInPlaceAndNot(t workload.Trial) {
	for _, t.InPlace = range []bool{false, true} {
		g.try(t)
	}
}

// tryEach tries every collective once.
func (g fixture) tryEach(count int) {
	for _, collective := range workload.Collectives {
		g.tryInPlaceAndNot(workload.Trial{Collective: collective, Type: ccl.Float32, Root: g.comm.Size() - 1, Count: count})
	}
}

func smallSum() workload.Trial {
	allReduce, _ := workload.Named("all_reduce")
	return workload.Trial{Collective: allReduce, Type: ccl.Int32, Count: fewElements}
}

func (r *rank) expectWorking(comm *ccl.Comm) { r.fixture(comm, smallRoom).try(smallSum()) }

// warmFixture has made the call once, since a library may connect ranks and load code on
// first use, and wait for other ranks or for the device to do so.
func (r *rank) warmFixture() fixture {
	g := r.fixture(r.comm(), smallRoom).on(r.stream())
	g.try(smallSum())
	r.barrier()
	return g
}
