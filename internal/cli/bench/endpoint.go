package bench

import (
	"context"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

const inputName, outputName, signalName = "input", "output", "signal"

// endpoint is one rank's engine and regions, connected to those of the other.
type endpoint struct {
	rank                  int
	engine                *p2p.Engine
	peer                  *p2p.Peer
	input, output, signal *p2p.Region
	// segment, whose halves are the input and the output, takes the place of those for a transfer in one.
	segment *rma.Segment
	// arrived counts the other rank's signals, and lastByte is what was read after the latest.
	arrived  uint64
	lastByte byte
}

func (r *runner) openEngines(ctx context.Context, report *Report) (*endpoint, error) {
	e := &endpoint{rank: r.Job.Rank()}
	word, err := r.newSignal()
	if err := r.Job.Vote(ctx, err); err != nil {
		return nil, err
	}
	engines, err := peers.New(ctx, r.Job, peers.Options{
		Transport: r.config.Transport,
		Prepare: func(engine *p2p.Engine) (err error) {
			e.input, err = engine.Register(r.input, p2p.RegionOptions{Name: inputName, Access: p2p.ReadOnly})
			if err == nil {
				e.output, err = engine.Register(r.output, p2p.RegionOptions{Name: outputName, Access: p2p.ReadWrite})
			}
			if err == nil {
				e.signal, err = engine.Register(word, p2p.RegionOptions{Name: signalName, Access: p2p.ReadWrite})
			}
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	r.owned, e.engine = append(r.owned, engines), engines.Engine
	// Only rank 0 dials, so that one connection carries both directions.
	e.peer, err = engines.Peer(1 - e.rank)
	if err == nil && e.rank == 0 {
		err = e.peer.Notify(ctx, nil)
	}
	if err := r.Job.Vote(ctx, err); err != nil {
		return nil, err
	}
	transport, _ := e.peer.Transport()
	report.Library, report.Transport = "p2p", string(transport)
	if r.config.Transfer.op == p2p.Send {
		return e, nil
	}
	local, remote, err := e.memory(r.config.Transfer.op)
	var route p2p.Route
	if err == nil && e.rank == 0 {
		route, err = e.peer.Route(ctx, local, remote)
	}
	report.Path = string(route.Path)
	return e, err
}

// newSignal returns a word of zero that a peer on this machine can map.
func (r *runner) newSignal() (device.Span, error) {
	cpu, err := device.Open(host.Name, 0, device.Options{})
	if err != nil {
		return device.Span{}, err
	}
	r.owned = append(r.owned, cpu)
	word, err := cpu.Alloc(device.ShareableMemory, 8)
	if err != nil {
		return device.Span{}, err
	}
	r.owned = append(r.owned, word)
	return word.Span(), cpu.Fill(word.Span(), 0)
}

// touch follows a wait for a signal. It reads the last byte of an output that the CPU can reach,
// so that the time includes fetching it from the other core.
func (e *endpoint) touch(output []byte, waited error) error {
	if waited == nil && len(output) > 0 {
		e.lastByte = output[len(output)-1]
	}
	return waited
}

// memory returns the two sides of a write from our input, or of a read into our output.
func (e *endpoint) memory(op p2p.Op) (local *p2p.Region, remote p2p.Key, err error) {
	local, name := e.input, outputName
	if op == p2p.Read {
		local, name = e.output, inputName
	}
	remote, err = e.peer.Key(name)
	return local, remote, err
}

func (e *endpoint) pieces(op p2p.Op, layout *workload.Scatter) ([]p2p.Piece, error) {
	local, remote, err := e.memory(op)
	if err != nil {
		return nil, err
	}
	pieces := make([]p2p.Piece, layout.Pieces())
	for i := range pieces {
		here, there := layout.Offsets(i)
		if op == p2p.Read {
			here, there = there, here
		}
		pieces[i] = p2p.Piece{Local: local, LocalOffset: here, Remote: remote, RemoteOffset: there, Len: layout.Size}
	}
	return pieces, nil
}
