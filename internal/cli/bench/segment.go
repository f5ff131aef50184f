package bench

import (
	"context"
	"os"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

func (r *runner) allocateSegment(ctx context.Context, size int) (err error) {
	half := sys.RoundUp(size, os.Getpagesize())
	r.both, err = r.newBuffer(ctx, 2*half)
	if err == nil {
		r.input, r.output = r.both.Slice(0, size), r.both.Slice(half, size)
	}
	return err
}

func (r *runner) openSegment(ctx context.Context, report *Report) (*endpoint, error) {
	segment, err := rma.Register(ctx, r.Job, r.Device, r.both, rma.Options{Transport: r.config.Transport})
	if err != nil {
		return nil, err
	}
	r.owned = append(r.owned, segment)
	e := &endpoint{rank: r.Job.Rank(), segment: segment}
	// Only rank 0 dials, so that one connection carries both directions.
	var route rma.Route
	if e.rank == 0 {
		route, err = segment.Route(ctx, 1)
		if err == nil {
			err = segment.Get(ctx, 1, rma.Piece{Len: 1}, nil)
		}
		if err == nil {
			err = segment.Flush(ctx, 1, nil)
		}
	}
	report.Library = "rma"
	report.Transport, report.Path = string(route.Transport), "p2p"
	if route.Flat {
		report.Path = "flat"
	}
	return e, r.Job.Vote(ctx, err)
}

func signalPingPong(e *endpoint, _ p2p.Op, layout *workload.Scatter) (repeater, error) {
	peer, local := 1-e.rank, e.segment.Local()
	piece := rma.Piece{RemoteOffset: local.Len() / 2, Len: layout.Size}
	output, _ := device.UnsafeSlice[byte](local.Slice(piece.RemoteOffset, piece.Len)) // empty on a GPU
	return func(ctx context.Context, iterations int) (err error) {
		for turn := 0; turn < 2*iterations && err == nil; turn++ {
			if turn%2 == e.rank {
				err = e.segment.PutSignal(ctx, peer, piece, rma.Signal{Add: 1}, nil)
				continue
			}
			e.arrived++
			err = e.touch(output, e.segment.WaitValue(ctx, peer, 0, e.arrived, nil))
		}
		if err != nil {
			return err
		}
		return e.segment.Flush(ctx, peer, nil)
	}, nil
}
