package hybrid

import (
	"cmp"
	"context"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// stages is how one chunk is carried out. The first and last run in the island, in the
// same order on all its ranks; the middle one runs beside them.
type stages struct {
	prepare, cross, share func(*lane, context.Context) error
}

func (c *comm) pipeline(ctx context.Context, s stages, count int) error {
	perChunk := c.chunkSize() / c.lanes[0].call.Type.Size()
	chunks := (count + perChunk - 1) / perChunk
	begin := func(l *lane, chunk int) error {
		l.chunk = extent{chunk * perChunk, min((chunk+1)*perChunk, count)}
		l.segments = c.segments(l.segments[:0], l.chunk.len())
		return s.prepare(l, ctx)
	}
	if chunks == 1 {
		l := &c.lanes[0]
		err := begin(l, 0)
		if err == nil {
			err = s.cross(l, ctx)
		}
		if err == nil {
			err = s.share(l, ctx)
		}
		return err
	}

	defer c.crew.Wait()
	crossed := [len(c.lanes)]chan error{make(chan error, 1), make(chan error, 1)}
	for chunk := range chunks + len(c.lanes) {
		l, done := &c.lanes[chunk%len(c.lanes)], crossed[chunk%len(c.lanes)]
		var err error
		if chunk >= len(c.lanes) {
			if err = <-done; err == nil {
				err = s.share(l, ctx)
			}
		}
		if err == nil && chunk < chunks {
			if err = begin(l, chunk); err == nil {
				c.crew.Go(func() { done <- s.cross(l, ctx) })
			}
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return c.fail(ctx, err) // now, since that ends the other lane
		}
	}
	return nil
}

// slice returns the elements of the chunk that a seat of this island takes across.
func (l *lane) slice(seat int) extent { return extent{0, l.chunk.len()}.part(seat, len(l.fellows())) }

func (l *lane) divides() bool { return l.chunk.len()%len(l.fellows()) == 0 }

// ownerOf returns the rank that holds the segment in an island, counted from this one.
func (l *lane) ownerOf(segment extent, away int) int {
	return l.owner(l.wrap(l.home+away), segment.from, l.chunk.len())
}

// shareSlices gives every rank of the island all slices of the chunk.
func (l *lane) shareSlices(ctx context.Context, chunk device.Span) error {
	return l.onIsland(ctx, func(g *ccl.Group) {
		if l.divides() {
			g.AllGather(l.of(chunk, l.slice(l.seat)), chunk, l.call.Type)
			return
		}
		for seat := range l.fellows() {
			if slice := l.of(chunk, l.slice(seat)); slice.Len() > 0 {
				g.Broadcast(slice, slice, l.call.Type, seat)
			}
		}
	})
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}
