package bench

import (
	"context"

	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
)

const inputName, outputName = "input", "output"

// endpoint is one rank's engine and regions, connected to those of the other.
type endpoint struct {
	rank          int
	engine        *p2p.Engine
	peer          *p2p.Peer
	input, output *p2p.Region
	// segmentEndpoint takes the place of those for a transfer in a segment.
	segmentEndpoint
}

func (r *runner) connect(ctx context.Context) (*endpoint, error) {
	e := &endpoint{rank: r.Job.Rank()}
	engines, err := peers.New(ctx, r.Job, peers.Options{
		Transport: r.config.Transport,
		Prepare: func(engine *p2p.Engine) (err error) {
			e.input, err = engine.Register(r.input, p2p.RegionOptions{Name: inputName, Access: p2p.ReadOnly})
			if err == nil {
				e.output, err = engine.Register(r.output, p2p.RegionOptions{Name: outputName, Access: p2p.ReadWrite})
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
	return e, r.Job.Vote(ctx, err)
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
