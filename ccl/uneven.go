package ccl

import (
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
)

// PartsOf returns parts of those counts that lie back to back.
func PartsOf(counts []int) []Part {
	parts, offset := make([]Part, len(counts)), 0
	for i, count := range counts {
		parts[i] = Part{Offset: offset, Count: count}
		offset += count
	}
	return parts
}

func isUneven(call *driver.Call) bool {
	return call.Kind == driver.AllGatherV || call.Kind == driver.ReduceScatterV
}

// uneven is the buffers of an AllGatherV or a ReduceScatterV: whole has a part for each rank, and own is this rank's.
type uneven struct {
	whole, own         device.Span
	wholeName, ownName string
	parts              []Part
	size               int // of an element
}

func unevenOf(call *driver.Call) uneven {
	if call.Kind == driver.AllGatherV {
		return uneven{call.Recv, call.Send, "recv", "send", call.RecvParts, call.Type.Size()}
	}
	return uneven{call.Send, call.Recv, "send", "recv", call.SendParts, call.Type.Size()}
}

func (u *uneven) part(rank int) device.Span {
	return u.whole.Slice(u.parts[rank].Offset*u.size, u.parts[rank].Count*u.size)
}

func (c *Comm) checkUneven(call *driver.Call) error {
	u := unevenOf(call)
	if err := c.checkPartsWithin(u.wholeName, u.parts, u.whole.Len()/u.size); err != nil {
		return err
	}
	if a, b, found := findOverlap(u.parts); found {
		return invalid("the %s parts of ranks %d and %d overlap", u.wholeName, a, b)
	}
	part := u.part(c.Rank())
	if u.own.Len() != part.Len() {
		// As in AllToAllV, counts that disagree fail all ranks: the others have no reason to refuse theirs.
		c.Abort(invalid("has a %s of %d elements in %s, but its own %s part has %d", u.ownName, u.own.Len()/u.size, call.Kind, u.wholeName, part.Len()/u.size))
		return c.drv.Err()
	}
	if u.own.Overlaps(u.whole) && address(u.own) != address(part) {
		return invalid("send and recv overlap; in place, %s must be this rank's part of %s", u.ownName, u.wholeName)
	}
	return nil
}

// expand replaces each checked uneven call by a Broadcast from each rank, or a Reduce to each.
// Empty ones stay, since it is by comparing them that ranks find counts which differ.
func (c *Comm) expand(g *Group) []driver.Call {
	for i := range g.calls {
		call := &g.calls[i]
		if !isUneven(call) {
			g.expanded = append(g.expanded, *call)
			continue
		}
		u := unevenOf(call)
		g.expanded = slices.Grow(g.expanded, len(u.parts))
		for rank, part := range u.parts {
			step, to := *call, driver.Operation{Type: call.Type, Op: call.Op}
			step.SendParts, step.RecvParts = nil, nil
			step.Peer, step.Count = rank, part.Count
			if call.Kind == driver.AllGatherV {
				to.Kind, step.Recv = driver.Broadcast, u.part(rank)
			} else {
				to.Kind, step.Send = driver.Reduce, u.part(rank)
			}
			step.Rewrite(to)
			c.dropUnused(&step)
			g.expanded = append(g.expanded, step)
		}
	}
	return g.expanded
}
