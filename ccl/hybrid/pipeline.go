package hybrid

import (
	"cmp"
	"context"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// stages is how one chunk is carried out. The first and last run in the island, in the
// same order on all its ranks; the middle one runs concurrently with them.
type stages struct {
	prepare, cross, share func(*pipelineSlot, context.Context) error
}

func (c *comm) pipeline(ctx context.Context, s stages, count int) error {
	perChunk := c.chunkSize() / c.slots[0].call.Type.Size()
	chunks := (count + perChunk - 1) / perChunk
	begin := func(p *pipelineSlot, chunk int) error {
		p.chunk = extent{chunk * perChunk, min((chunk+1)*perChunk, count)}
		p.segments = c.segments(p.segments[:0], p.chunk.len())
		return s.prepare(p, ctx)
	}
	if chunks == 1 {
		p := &c.slots[0]
		err := begin(p, 0)
		if err == nil {
			err = s.cross(p, ctx)
		}
		if err == nil {
			err = s.share(p, ctx)
		}
		return err
	}

	defer c.workers.Wait()
	crossed := [len(c.slots)]chan error{make(chan error, 1), make(chan error, 1)}
	for chunk := range chunks + len(c.slots) {
		p, done := &c.slots[chunk%len(c.slots)], crossed[chunk%len(c.slots)]
		var err error
		if chunk >= len(c.slots) {
			err = <-done
			if err == nil {
				err = s.share(p, ctx)
			}
		}
		if err == nil && chunk < chunks {
			err = begin(p, chunk)
			if err == nil {
				c.workers.Go(func() { done <- s.cross(p, ctx) })
			}
		}
		err = cmp.Or(err, ctx.Err())
		if err != nil {
			return c.fail(ctx, err) // now, since that ends the other slot
		}
	}
	return nil
}

// slice returns the elements of the chunk that a rank of this island exchanges with other islands.
func (p *pipelineSlot) slice(islandRank int) extent {
	return extent{0, p.chunk.len()}.part(islandRank, len(p.islandRanks()))
}

func (p *pipelineSlot) divides() bool { return p.chunk.len()%len(p.islandRanks()) == 0 }

// ownerOf returns the rank that holds the segment in an island, counted from this one.
func (p *pipelineSlot) ownerOf(segment extent, distance int) int {
	return p.owner(p.wrap(p.ownIsland+distance), segment.from, p.chunk.len())
}

// shareSlices gives every rank of the island all slices of the chunk.
func (p *pipelineSlot) shareSlices(ctx context.Context, chunk device.Span) error {
	return p.onIsland(ctx, func(g *ccl.Group) {
		if p.divides() {
			g.AllGather(p.of(chunk, p.slice(p.islandRank)), chunk, p.call.Type)
			return
		}
		for islandRank := range p.islandRanks() {
			if slice := p.of(chunk, p.slice(islandRank)); slice.Len() > 0 {
				g.Broadcast(slice, slice, p.call.Type, islandRank)
			}
		}
	})
}
