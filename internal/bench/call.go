package bench

import (
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// call is the arguments of a collective on this rank, worked out ahead of the timed loop.
type call struct {
	trial
	comm        *ccl.Comm
	stream      *device.Stream // nil for blocking calls
	rank, ranks int

	inPlace    bool
	send, recv device.Span
	spare      device.Span // the buffer that a call in place leaves unused
	parts      []ccl.Part  // for alltoallv
}

// place lays send and recv out in the two buffers, or in place in the output alone.
func (c *call) place(collective Collective, input, output device.Span) {
	if c.inPlace {
		input, c.spare = output, input
	}
	block, blocks := c.count*c.dataType.Size(), collective.blocks(c.ranks)
	within := func(buffer device.Span, hasAll bool) device.Span {
		switch {
		case hasAll:
			return buffer.Slice(0, blocks*block)
		case c.inPlace && blocks > 1:
			return buffer.Slice(c.rank*block, block)
		default:
			return buffer.Slice(0, block)
		}
	}
	c.send, c.recv = within(input, collective.sendsToEach), within(output, collective.receivesFromEach)
	c.parts = unevenParts(c.rank, c.ranks, c.count)
}

// unevenParts splits ranks*count elements into parts of about half to one and a half
// times count. Two ranks have equal parts for each other, as a call in place needs.
func unevenParts(rank, ranks, count int) []ccl.Part {
	parts, offset := make([]ccl.Part, ranks), 0
	for peer := range parts {
		fromMiddle := 2*((rank+peer)%ranks) - (ranks - 1)
		parts[peer] = ccl.Part{Offset: offset, Count: count + count*fromMiddle/(2*ranks)}
		offset += parts[peer].Count
	}
	return parts
}

func (c *call) previous() int { return (c.rank + c.ranks - 1) % c.ranks }

// block expects one block of the source.
func (c *call) block(source, index int) []segment {
	return []segment{{0, c.count, source, index * c.count}}
}

// blockOfEach expects the same block of every rank, in order.
func (c *call) blockOfEach(index int) (segments []segment) {
	for source := range c.ranks {
		segments = append(segments, segment{source * c.count, c.count, source, index * c.count})
	}
	return segments
}

// partOfEach expects every rank's part for this one.
func (c *call) partOfEach() (segments []segment) {
	for source, part := range c.parts {
		segments = append(segments, segment{part.Offset, part.Count, source, unevenParts(source, c.ranks, c.count)[c.rank].Offset})
	}
	return segments
}

func (c *call) atRoot(segments []segment) []segment {
	if c.rank != c.root {
		return nil
	}
	return segments
}
