// Package workload makes collective calls whose results are known, for the benchmark
// and the conformance suite. It asks of a library only what all of them promise.
package workload

import (
	"context"
	"fmt"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// Trial is a call as all ranks know it.
type Trial struct {
	Collective Collective
	Type       ccl.DataType
	Op         ccl.Op // for a collective that reduces
	Root       int    // for one that has a root
	Count      int    // of elements in one block
	InPlace    bool
	// Extreme gives an average inputs at the ends of the type's range, whose sums overflow.
	Extreme bool
}

// Bytes returns the size of the larger buffer.
func (t Trial) Bytes(ranks int) int { return t.Count * t.Type.Size() * t.Collective.Blocks(ranks) }

func (t Trial) String() string {
	text := fmt.Sprintf("%s of %d %s", t.Collective, t.Count, t.Type)
	if t.Collective.reduces {
		text += fmt.Sprint(" by ", t.Op)
	}
	if t.Collective.rooted {
		text += fmt.Sprint(" with root ", t.Root)
	}
	if t.InPlace {
		text += ", in place"
	}
	return text
}

// Call is a trial's arguments on this rank, worked out ahead of any timed loop.
type Call struct {
	Trial
	Send, Recv device.Span
	// Rewrite has Repeat clear the input before each call, so that no peer has it in its cache.
	Rewrite bool

	comm        *ccl.Comm
	stream      *device.Stream // nil for blocking calls
	rank, ranks int
	spare       device.Span // the buffer that a call in place leaves unused
	parts       []ccl.Part  // for alltoallv
	pattern     pattern     // the last that was loaded
}

// NewCall lays the call out at the start of the two buffers, or in place in the
// output alone. Each has room for [Trial.Bytes].
func NewCall(t Trial, comm *ccl.Comm, stream *device.Stream, input, output device.Span) *Call {
	c := &Call{Trial: t, comm: comm, stream: stream, rank: comm.Rank(), ranks: comm.Size()}
	if c.InPlace {
		input, c.spare = output, input
	}
	block, blocks := c.Count*c.Type.Size(), c.Collective.Blocks(c.ranks)
	within := func(buffer device.Span, hasAll bool) device.Span {
		switch {
		case hasAll:
			return buffer.Slice(0, blocks*block)
		case c.InPlace && blocks > 1:
			return buffer.Slice(c.rank*block, block)
		default:
			return buffer.Slice(0, block)
		}
	}
	c.Send, c.Recv = within(input, c.Collective.sendsToEach), within(output, c.Collective.receivesFromEach)
	c.parts = unevenParts(c.rank, c.ranks, c.Count)
	return c
}

// Repeat makes the call that many times, and returns when all are done.
func (c *Call) Repeat(ctx context.Context, times int) error {
	for range times {
		if c.Rewrite {
			if err := c.clearInput(); err != nil {
				return err
			}
		}
		if err := c.Collective.issue(ctx, c); err != nil {
			return err
		}
	}
	if c.stream == nil {
		return nil
	}
	return c.stream.Wait(ctx)
}

func (c *Call) clearInput() error {
	if c.stream != nil {
		return c.stream.Fill(c.Send, 0)
	}
	return c.comm.Device().Fill(c.Send, 0)
}

// Issue makes the call once. On a stream it does not wait.
func (c *Call) Issue(ctx context.Context) error { return c.Collective.issue(ctx, c) }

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

func (c *Call) previous() int { return (c.rank + c.ranks - 1) % c.ranks }

// block expects one block of the source.
func (c *Call) block(source, index int) []segment {
	return []segment{{0, c.Count, source, index * c.Count}}
}

// blockOfEach expects the same block of every rank, in order.
func (c *Call) blockOfEach(index int) (segments []segment) {
	for source := range c.ranks {
		segments = append(segments, segment{source * c.Count, c.Count, source, index * c.Count})
	}
	return segments
}

// partOfEach expects every rank's part for this one.
func (c *Call) partOfEach() (segments []segment) {
	for source, part := range c.parts {
		segments = append(segments, segment{part.Offset, part.Count, source, unevenParts(source, c.ranks, c.Count)[c.rank].Offset})
	}
	return segments
}

func (c *Call) atRoot(segments []segment) []segment {
	if c.rank != c.Root {
		return nil
	}
	return segments
}
