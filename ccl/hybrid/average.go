package hybrid

import (
	"context"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/binding/average"
)

// reduce takes an average from a wide sum wherever the plain one may overflow: for
// integers always, and for floats in each chunk whose plain sum was not finite.
func (c *comm) reduce(ctx context.Context, call driver.Call) error {
	count := call.Send.Len() / call.Type.Size()
	c.widened = c.widened[:0]
	if average.OfIntegers(&call) {
		c.widened = append(c.widened, extent{0, count})
	} else if err := c.pipeline(ctx, reducing, count); err != nil {
		return err
	}
	for _, e := range c.widened {
		for piece := range average.Pieces(c.stage, call, c.rank, e.from, e.to) {
			if err := c.averagePiece(ctx, &piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *comm) averagePiece(ctx context.Context, p *average.Piece) error {
	if err := c.copy(p.Staged, p.Input); err != nil {
		return err
	}
	p.Widen()
	for i := range c.slots {
		c.slots[i].call = p.Sum
	}
	if err := c.pipeline(ctx, reducing, p.Sum.Count); err != nil || p.Output.Len() == 0 {
		return err
	}
	p.Narrow(c.ranks)
	return c.copy(p.Output, p.Result)
}

// overflowed reports whether any average of the chunk is not finite. All ranks get one
// answer, since each island has the whole chunk, with the same bits.
func (p *pipelineSlot) overflowed(ctx context.Context) (bool, error) {
	if p.call.Op != driver.Avg {
		return false, nil
	}
	word := p.inbox.Slice(0, 1)
	flag := (*byte)(word.UnsafePointer())
	*flag = 0
	if p.notFinite {
		*flag = 1
	}
	if err := p.onIsland(ctx, func(g *ccl.Group) { g.AllReduce(word, word, ccl.Uint8, ccl.Max) }); err != nil {
		return false, err
	}
	return *flag != 0, nil
}
