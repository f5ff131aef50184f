package hybrid

import (
	"cmp"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/hybrid/internal/network"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// message is a send to, or a receive from, any rank.
type message struct {
	peer      int
	span      device.Span
	outgoing  bool
	signature uint64
}

func isMessage(call *driver.Call) bool { return call.Kind == driver.Send || call.Kind == driver.Recv }

func (c *comm) isRemote(m message) bool { return c.places[m.peer].island != c.ownIsland }

// sendAndReceive runs a group's messages, which may depend on each other, all at once.
func (c *comm) sendAndReceive(calls []driver.Call) {
	remote, staged := 0, 0
	for i := range calls {
		if call := &calls[i]; isMessage(call) {
			m := message{call.Peer, call.Recv, call.Kind == driver.Send, recorder.Signature(call)}
			if m.outgoing {
				m.span = call.Send
			}
			c.messages = append(c.messages, m)
			if c.isRemote(m) {
				remote++
				staged += m.span.Len() + largestElement
			}
		}
	}
	if len(c.messages) == 0 {
		return
	}
	if c.island == nil {
		c.copyToSelf()
	}
	switch {
	case remote == 0:
		c.runIslandMessages()
	case c.gpu == nil || staged <= c.stageBytes():
		c.exchangeWhole(c.wholeMessages(nil))
	case len(c.messages) == 1:
		c.exchangePieces(c.messages[0])
	default:
		c.exchangeThroughSpill(staged)
	}
	c.drain()
	c.messages = emptied(c.messages)
}

// copyToSelf pairs this rank's sends to itself with its receives, in order.
func (c *comm) copyToSelf() {
	sends, receives := c.messages, c.messages
	next := func(rest *[]message, outgoing bool) (m message, found bool) {
		i := slices.IndexFunc(*rest, func(m message) bool { return m.peer == c.rank && m.outgoing == outgoing })
		if i >= 0 {
			m, *rest = (*rest)[i], (*rest)[i+1:]
		}
		return m, i >= 0
	}
	for c.err == nil {
		sent, isSent := next(&sends, true)
		received, isReceived := next(&receives, false)
		switch {
		case !isSent && !isReceived:
			return
		case isSent != isReceived:
			c.err = errs.New(errs.ErrInvalidArgument, "is in a deadlock: its Send to itself and its Recv from itself must be in one group")
		case sent.signature != received.signature:
			c.err = errs.New(errs.ErrInvalidArgument, "expects another type or count from itself than it sends")
		default:
			c.copy(received.span, sent.span)
		}
	}
}

func (c *comm) partOf(m message) network.Part {
	return network.Part{
		Peer: m.peer, Channel: network.Messages, Outgoing: m.outgoing, Direct: c.goesDirectly(m.span.Len()),
		Data: m.span, Signature: m.signature, Length: m.span.Len(),
	}
}

// wholeMessages returns a chunk that moves all messages with other islands. They lie one after
// another in spilled, if that is given.
func (c *comm) wholeMessages(spilled *device.Span) *chunk {
	k, offset := c.nextChunk(), 0
	for _, m := range c.messages {
		switch p := c.partOf(m); {
		case !c.isRemote(m):
		case spilled == nil:
			c.addPart(k, &p, false)
		default:
			p.Data, offset = spilled.Slice(offset, m.span.Len()), offset+m.span.Len()
			k.step.run, k.step.parts = (*team).exchange, append(k.step.parts, p)
		}
	}
	return k
}

// exchangeWhole runs the chunk beside the messages within the island.
func (c *comm) exchangeWhole(k *chunk) {
	if c.gpu != nil && c.gpu.steps.HasWorker() || !slices.ContainsFunc(c.messages, c.isForIsland) {
		c.submit(k)
		c.runIslandMessages()
		return
	}
	c.flushCopies()
	if c.gpu != nil && c.err == nil {
		c.err = c.stream.Wait(c.ctx)
	}
	if c.err != nil {
		return
	}
	c.beside.Add(1)
	go c.exchangeBeside()
	c.runIslandMessages()
	if c.err != nil {
		c.err = c.fail(c.ctx, c.err) // now, since that ends the other
	}
	c.beside.Wait()
	c.err, k.step.run = cmp.Or(c.err, c.besideErr), nil
	c.submit(k) // for its copies
}

func (c *comm) runBeside() {
	defer c.beside.Done()
	c.besideErr = c.runStep(c.ctx, &c.chunks[c.current].step, nil)
}

// exchangePieces is for a message on which nothing else in its group can depend.
func (c *comm) exchangePieces(m message) {
	for offset := 0; offset < m.span.Len() && c.err == nil; offset += c.stageBytes() {
		k, p := c.nextChunk(), c.partOf(m)
		p.Data, p.Continues = clip(m.span, offset, c.stageBytes()), offset > 0
		c.addPart(k, &p, false)
		c.submit(k)
	}
}

// exchangeThroughSpill is for a GPU's messages that do not fit a stage. A stream copies in one fixed order, while
// the peers may need them in any, so all that goes out is first copied to the host, and all that comes in last.
func (c *comm) exchangeThroughSpill(size int) {
	if c.err != nil {
		return
	}
	var spilled device.Span
	spilled, c.err = c.spill.take(c.host, size)
	c.copyWithSpill(spilled, true)
	c.exchangeWhole(c.wholeMessages(&spilled))
	c.copyWithSpill(spilled, false)
}

func (c *comm) copyWithSpill(spilled device.Span, outgoing bool) {
	start := 0
	for _, m := range c.messages {
		if !c.isRemote(m) {
			continue
		}
		for offset := 0; m.outgoing == outgoing && offset < m.span.Len() && c.err == nil; offset += c.stageBytes() {
			k, piece := c.nextChunk(), clip(m.span, offset, c.stageBytes())
			s, there := &k.step, spilled.Slice(start+offset, piece.Len())
			s.run = (*team).copy
			if outgoing {
				s.in, s.out = c.outgoing(k, piece, false), there
			} else {
				s.in, s.out = there, c.incoming(k, piece, false)
			}
			c.submit(k)
		}
		start += m.span.Len()
	}
}

// spill is ordinary host memory, which no driver has a part in. Queued steps may still use what it has outgrown.
type spill struct{ buffers []*device.Buffer }

func (s *spill) take(host *device.Device, size int) (device.Span, error) {
	if len(s.buffers) > 0 {
		latest := s.buffers[len(s.buffers)-1].Span()
		if latest.Len() >= size {
			return latest, nil
		}
		size = max(size, 2*latest.Len())
	}
	buffer, err := host.Alloc(device.DeviceMemory, size)
	if err != nil {
		return device.Span{}, err
	}
	s.buffers = append(s.buffers, buffer)
	return buffer.Span(), nil
}

func (s *spill) close() error { return lifetime.CloseEach(s.buffers, (*device.Buffer).Close) }
