package conformance

import (
	"fmt"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// message is data to send to one rank, and a buffer for as much from another.
type message struct {
	send, recv device.Span
	to, from   int
	want       []byte
}

// messages returns a message of each size, for the rank that many steps along the ring.
func (r *rank) messages(steps int, sizes ...int) (all []message) {
	to, from := (r.number+steps)%r.size, (r.number+r.size-steps)%r.size
	for i, size := range sizes {
		seed := (i*maxRanks + steps) * maxRanks
		all = append(all, message{
			send: r.allocWith(device.DeviceMemory, pattern(seed+r.number, size+1)).Slice(0, size),
			recv: r.allocWith(device.DeviceMemory, filled(0, size+1)).Slice(0, size),
			to:   to, from: from, want: pattern(seed+from, size),
		})
	}
	return all
}

func (r *rank) expectMessages(stream *device.Stream, messages []message) {
	if stream != nil {
		check(stream.Wait(r.ctx))
	}
	for i, l := range messages {
		r.expectContent(l.recv, l.want, fmt.Sprintf("message %d, from rank %d", i, l.from))
	}
}

// passMessages makes each call by itself. Rank 0 begins, so that none waits in a circle.
func passMessages(r *rank) {
	comm := r.comm()
	for _, stream := range []*device.Stream{nil, r.stream()} {
		messages := r.messages(1, block, block, 0, 1, largeBytes)
		for _, sending := range []bool{r.number == 0, r.number != 0} {
			for _, l := range messages {
				if sending {
					check(comm.Send(r.ctx, l.send, ccl.Uint8, l.to, stream))
				} else {
					check(comm.Recv(r.ctx, l.recv, ccl.Uint8, l.from, stream))
				}
			}
		}
		r.expectMessages(stream, messages)
	}
}

// runGroups records every receive before any send, which only a group can finish. Each
// rank has several messages for each, itself included, and collectives besides.
func runGroups(r *rank) {
	comm := r.comm()
	check(comm.Group(r.ctx, nil, func(*ccl.Group) {}))
	for _, stream := range []*device.Stream{nil, r.stream()} {
		var messages []message
		for steps := range r.size {
			messages = append(messages, r.messages(steps, block, block, 0, largeBytes/r.size)...)
		}
		sum, copied := r.allocWith(device.DeviceMemory, pattern(r.number, block)), r.allocWith(device.DeviceMemory, pattern(r.number, block))
		check(comm.Group(r.ctx, stream, func(g *ccl.Group) {
			g.AllReduce(sum, sum, ccl.Uint8, ccl.Sum)
			for _, l := range messages {
				g.Recv(l.recv, ccl.Uint8, l.from)
			}
			for _, l := range messages {
				g.Send(l.send, ccl.Uint8, l.to)
			}
			g.Broadcast(copied, copied, ccl.Uint8, r.size-1)
		}))
		r.expectMessages(stream, messages)
		r.expectContent(sum, r.sumOfPatterns(block), "a sum in a group")
		r.expectContent(copied, pattern(r.size-1, block), "a broadcast in a group")
	}
}

// refuseOverlapInGroups has only one rank make the mistakes, which must not reach the others.
func refuseOverlapInGroups(r *rank) {
	comm := r.comm()
	span, other := r.alloc(device.DeviceMemory, block), r.alloc(device.DeviceMemory, block)
	if r.number == 0 {
		for _, stream := range []*device.Stream{nil, r.stream()} {
			expectClass(comm.Group(r.ctx, stream, func(g *ccl.Group) {
				g.Recv(span, ccl.Uint8, r.previous())
				g.Send(span, ccl.Uint8, r.next())
			}), errs.ErrInvalidArgument, "a group that receives into what it sends")
			expectClass(comm.Group(r.ctx, stream, func(g *ccl.Group) {
				g.AllReduce(other, span, ccl.Uint8, ccl.Sum)
				g.Recv(span.Slice(block-1, 1), ccl.Uint8, r.previous())
			}), errs.ErrInvalidArgument, "a group that writes one byte twice")
		}
	}
	input := r.allocWith(device.DeviceMemory, pattern(r.number, block))
	check(comm.Group(r.ctx, nil, func(g *ccl.Group) {
		g.AllReduce(input, span, ccl.Uint8, ccl.Sum)
		g.AllReduce(input, other, ccl.Uint8, ccl.Sum)
	}))
	r.expectContent(span, r.sumOfPatterns(block), "the first of two sums of one input")
	r.expectContent(other, r.sumOfPatterns(block), "the second of two sums of one input")

	// A rank's own block of an all-gather in place is only read.
	all := r.alloc(device.DeviceMemory, comm.Size()*block)
	own := all.Slice(r.number*block, block)
	check(comm.Device().Copy(own, input))
	check(comm.Group(r.ctx, nil, func(g *ccl.Group) {
		g.AllGather(own, all, ccl.Uint8)
		g.AllReduce(own, other, ccl.Uint8, ccl.Sum)
		g.Send(own, ccl.Uint8, r.next())
		g.Recv(span, ccl.Uint8, r.previous())
	}))
	r.expectContent(all.Slice(r.next()*block, block), pattern(r.next(), block), "an all-gather whose input other calls read")
	r.expectContent(other, r.sumOfPatterns(block), "the sum of an all-gather's input")
	r.expectContent(span, pattern(r.previous(), block), "the message of an all-gather's input")

	// So is the root's buffer in a broadcast in place.
	first, second := span, other
	if r.number == 0 {
		first, second = input, input
	}
	check(comm.Group(r.ctx, nil, func(g *ccl.Group) {
		g.Broadcast(first, first, ccl.Uint8, 0)
		g.Broadcast(second, second, ccl.Uint8, 0)
	}))
	r.expectContent(first, pattern(0, block), "the first of two broadcasts of one buffer")
	r.expectContent(second, pattern(0, block), "the second of two broadcasts of one buffer")
}
