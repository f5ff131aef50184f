package ccl

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
)

// shape is how many blocks of Count elements a call's two buffers have on this
// rank. A buffer of no blocks is not used.
type shape struct{ send, recv int }

func (c *Comm) shapeOf(call *driver.Call) shape {
	all, atRoot := c.Size(), 0
	if call.Peer == c.Rank() {
		atRoot = 1
	}
	switch call.Kind {
	case driver.AllReduce, driver.AllToAllV:
		return shape{1, 1}
	case driver.Reduce:
		return shape{1, atRoot}
	case driver.Broadcast:
		return shape{atRoot, 1}
	case driver.ReduceScatter:
		return shape{all, 1}
	case driver.Scatter:
		return shape{all * atRoot, 1}
	case driver.AllGather:
		return shape{1, all}
	case driver.Gather:
		return shape{1, all * atRoot}
	case driver.AllToAll:
		return shape{all, all}
	case driver.Send:
		return shape{1, 0}
	case driver.Recv:
		return shape{0, 1}
	default:
		return shape{}
	}
}

func (c *Comm) dropUnused(call *driver.Call) {
	if !call.Kind.Rooted() {
		return
	}
	if s := c.shapeOf(call); s.send == 0 {
		call.Send = device.Span{}
	} else if s.recv == 0 {
		call.Recv = device.Span{}
	}
}

// check refuses a call that no driver should see, and fills in its count.
func (c *Comm) check(call *driver.Call) error {
	switch {
	case call.Type.Size() == 0:
		return invalid("%s is not a data type", call.Type)
	case call.Op > BitXor:
		return invalid("%s is not an operator", call.Op)
	case call.Peer < 0 || call.Peer >= c.Size():
		return invalid("there is no rank %d among %d", call.Peer, c.Size())
	}
	t := call.Type // as the program has named it
	if t > BFloat16 || call.Op > Avg || call.PreMultiplies {
		if err := c.checkOperation(call); err != nil {
			return err
		}
	}
	sent, err := c.elements("send", call.Send, t)
	if err != nil {
		return err
	}
	received, err := c.elements("recv", call.Recv, t)
	if err != nil {
		return err
	}
	if call.Kind == driver.AllToAllV {
		return c.checkParts(call, sent, received)
	}
	if isUneven(call) {
		return c.checkUneven(call)
	}
	s := c.shapeOf(call)
	switch {
	case s.send == 1:
		call.Count = sent
	case s.recv == 1:
		call.Count = received
	case sent%c.Size() != 0:
		return invalid("the %d elements of send do not divide among %d ranks", sent, c.Size())
	default:
		call.Count = sent / c.Size()
	}
	if sent != s.send*call.Count {
		return invalid("send has %d elements, but a recv of %d among %d ranks needs %d", sent, received, c.Size(), s.send*call.Count)
	}
	if received != s.recv*call.Count {
		return invalid("recv has %d elements, but a send of %d among %d ranks needs %d", received, sent, c.Size(), s.recv*call.Count)
	}
	return c.checkInPlace(call)
}

// elements counts the span's elements, if this rank's device or the CPU can reach it.
func (c *Comm) elements(name string, span device.Span, t DataType) (int, error) {
	if span.Len() == 0 {
		return 0, nil
	}
	if span.UnsafePointer() == nil {
		if err := c.device.Reaches(span); err != nil {
			return 0, fmt.Errorf("%s: %w", name, err)
		}
	}
	switch size := t.Size(); {
	case span.Len()&(size-1) != 0:
		return 0, invalid("the %d bytes of %s are not whole elements of %s", span.Len(), name, t)
	case address(span)&uintptr(size-1) != 0:
		return 0, invalid("%s is not aligned for %s", name, t)
	default:
		return span.Len() >> bits.TrailingZeros(uint(size)), nil
	}
}

func address(span device.Span) uintptr {
	if host := span.UnsafePointer(); host != nil {
		return uintptr(host)
	}
	return span.UnsafeAddress()
}

// checkInPlace allows one overlap: the smaller buffer is this rank's block of the larger.
func (c *Comm) checkInPlace(call *driver.Call) error {
	if !call.Send.Overlaps(call.Recv) {
		return nil
	}
	small, large := call.Send, call.Recv
	if small.Len() > large.Len() {
		small, large = large, small
	}
	offset := 0
	if small.Len() < large.Len() {
		offset = c.Rank() * small.Len()
	}
	if address(small) != address(large)+uintptr(offset) {
		return invalid("send and recv overlap; in place, the smaller must begin %d bytes into the larger", offset)
	}
	return nil
}

func (c *Comm) checkParts(call *driver.Call, sent, received int) error {
	if err := cmp.Or(c.checkPartsWithin("send", call.SendParts, sent), c.checkPartsWithin("recv", call.RecvParts, received)); err != nil {
		return err
	}
	if a, b, found := findOverlap(call.RecvParts); found {
		return invalid("the recv parts of ranks %d and %d overlap", a, b)
	}
	if call.Send.Overlaps(call.Recv) && (address(call.Send) != address(call.Recv) || !slices.Equal(call.SendParts, call.RecvParts)) {
		return invalid("send and recv overlap; in place, the spans and the parts must be the same")
	}
	return nil
}

func (c *Comm) checkPartsWithin(name string, parts []Part, elements int) error {
	if len(parts) != c.Size() {
		return invalid("there are %d %s parts for %d ranks", len(parts), name, c.Size())
	}
	for rank, p := range parts {
		if p.Offset < 0 || p.Count < 0 || p.Offset > elements || p.Count > elements-p.Offset {
			return invalid("the %s part of rank %d, %d elements at %d, is outside the %d of the span", name, rank, p.Count, p.Offset, elements)
		}
	}
	return nil
}

// findOverlap takes linear time for parts in ascending order, as they usually are.
func findOverlap(parts []Part) (a, b int, found bool) {
	end := 0
	for b, p := range parts {
		if p.Count > 0 && p.Offset < end {
			a := slices.IndexFunc(parts[:b], func(q Part) bool {
				return q.Count > 0 && q.Offset < p.Offset+p.Count && p.Offset < q.Offset+q.Count
			})
			if a >= 0 {
				return a, b, true
			}
		}
		end = max(end, p.Offset+p.Count)
	}
	return 0, 0, false
}
