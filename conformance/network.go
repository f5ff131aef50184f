package conformance

import (
	"context"
	"time"

	"github.com/halyard/halyard/ccl"
	ccldriver "github.com/halyard/halyard/ccl/driver"
	_ "github.com/halyard/halyard/ccl/hybrid" // it joins the ranks of joinCPUs
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

// queuesAhead reports whether calls on a stream return before the stream has come to them.
func (r *rank) queuesAhead() bool {
	return r.dev.Info().HostAccessible || r.has(device.CapStreamValues)
}

// unusedLibrary takes the place of the backend's, which may be missing. Over TCP no rank needs one.
type unusedLibrary struct {
	ccldriver.Driver
	backend string
}

func (unusedLibrary) Name() string { return "none" }

func (l unusedLibrary) Backend() string { return l.backend }

func (unusedLibrary) Probe() (ccldriver.Library, error) { return ccldriver.Library{}, nil }

// joinCPUs hangs if a call needs the driver while its stream waits, since a free then waits for the stream and holds the driver.
func joinCPUs(name string, blockBytes int) func(*rank) {
	return func(r *rank) {
		collective, _ := workload.Named(name)
		trial := workload.Trial{Collective: collective, Type: ccl.Int32, Count: blockBytes / 4}
		comm := r.commWith(ccl.Options{Driver: unusedLibrary{backend: r.dev.Backend()}, Transport: p2p.TCP})
		stream := r.stream()
		l := r.fixture(comm, trial.Bytes(r.size)+2*guardBytes).on(stream).load(trial)
		input, unrelated := r.alloc(device.DeviceMemory, l.Send.Len()), must(r.dev.Alloc(device.DeviceMemory, block))
		check(r.dev.Copy(input, l.Send))
		check(r.dev.Fill(l.Send, guardValue))
		check(stream.Copy(l.Send, input))
		switch {
		case r.number > 0:
			r.barrier()
			time.Sleep(settleTime) // for the free to begin
			check(l.Issue(r.ctx))
		case r.queuesAhead():
			check(l.Issue(r.ctx))
			expectPending(stream, "a call whose peers have not called")
			r.barrier()
		default:
			r.barrier()
			check(l.Issue(r.ctx))
		}
		check(unrelated.Close())
		check(stream.Wait(r.ctx))
		l.verify()
	}
}

// putFromStream has rank 0 put its first half, and rank 1 answer into the second.
func putFromStream(r *rank) {
	const size = 1<<20 + 13
	question, answer := pattern(1, size), pattern(2, size)
	segment := keep(r, must(rma.Alloc(r.ctx, r.group, r.dev, 2*size, rma.Options{Transport: p2p.TCP})))
	first, second := segment.Local().Slice(0, size), segment.Local().Slice(size, size)
	expect(!must(segment.Route(r.ctx, r.next())).Flat, "the put would take the flat map")
	if r.number > 0 {
		r.barrier()
		early, cancel := context.WithTimeout(r.ctx, settleTime)
		defer cancel()
		expectClass(segment.WaitValue(early, 0, 0, 1, nil), context.DeadlineExceeded, "a signal behind a stalled stream")
		r.barrier()
		check(segment.WaitValue(r.ctx, 0, 0, 1, nil))
		r.expectContent(first, question, "a put on a stream")
		r.write(second, answer)
		check(segment.PutSignal(r.ctx, 0, rma.Piece{LocalOffset: size, RemoteOffset: size, Len: size}, rma.Signal{Add: 1}, nil))
		check(segment.Drain(r.ctx))
		return
	}
	stream, read := r.stream(), r.alloc(device.DeviceMemory, size)
	source, view := r.pinned(size)
	unrelated := must(r.dev.Alloc(device.DeviceMemory, block))
	put := func() {
		check(stream.Copy(first, source))
		check(segment.PutSignal(r.ctx, 1, rma.Piece{Len: size}, rma.Signal{Add: 1}, stream))
	}
	release := stall(stream)
	if r.queuesAhead() {
		put()
	}
	r.barrier()
	r.barrier()
	copy(view, question)
	release()
	if !r.queuesAhead() {
		put()
	}
	check(unrelated.Close())
	check(segment.WaitValue(r.ctx, 1, 0, 1, stream))
	check(stream.Copy(read, second))
	r.expectResult(stream, read, answer, "what a stream reads after the signal")
	check(segment.Drain(r.ctx))
}

const deliveredRegion = "delivered"

// delivery moves rank 1's region into rank 0's. On rank 0 it returns when the engine says that the data is there.
type delivery func(r *rank, engine *p2p.Engine, peer *p2p.Peer, region *p2p.Region)

func deliverByEngine(deliver delivery) func(*rank) {
	return func(r *rank) {
		for seed, transport := range []p2p.Transport{p2p.SHM, p2p.TCP} {
			within("over "+string(transport), func() {
				r.scoped(func() { r.deliverOver(transport, pattern(seed, largeBytes), deliver) })
			})
		}
	}
}

func (r *rank) deliverOver(transport p2p.Transport, data []byte, deliver delivery) {
	stream, span := r.stream(), r.allocWith(device.DeviceMemory, [][]byte{filled(guardValue, len(data)), data}[r.number])
	read, _ := r.pinned(len(data))
	engine := keep(r, must(p2p.Open(p2p.Options{Transport: transport, Listen: "127.0.0.1", Advertise: "127.0.0.1"})))
	region := keep(r, must(engine.Register(span, p2p.RegionOptions{Name: deliveredRegion, Access: p2p.ReadWrite})))
	metadata := must(r.group.Exchange(r.ctx, "engines", job.Parcel{Data: engine.Metadata()}, nil))
	peer := must(engine.AddPeer(metadata[r.next()].Data))
	r.barrier()
	deliver(r, engine, peer, region)
	if r.number == 0 {
		check(stream.Copy(read, span))
		r.expectResult(stream, read, data, "what a stream reads")
	}
	r.barrier()
}

func writeWithNotification(r *rank, engine *p2p.Engine, peer *p2p.Peer, region *p2p.Region) {
	if r.number == 0 {
		must(engine.Notifications().Wait(r.ctx))
		return
	}
	transfer := must(peer.Prepare(p2p.Write, []p2p.Piece{{Local: region, Remote: must(peer.Key(deliveredRegion)), Len: region.Span().Len()}}))
	check(transfer.Post(p2p.PostOptions{Notification: []byte{}}))
	check(transfer.Wait(r.ctx))
}

func sendMessage(r *rank, engine *p2p.Engine, peer *p2p.Peer, region *p2p.Region) {
	if r.number == 0 {
		must(engine.Recv(r.ctx, peer, p2p.Untagged(), region.Span()))
		return
	}
	check(peer.Send(r.ctx, p2p.Untagged(), region.Span()))
}
