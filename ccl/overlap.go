package ccl

import (
	"cmp"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
)

// access is a range of addresses that one call of a group reads or writes.
type access struct {
	from, to uintptr
	call     int
	writes   bool
}

// checkOverlap refuses a group of checked calls in which one writes what another uses.
// As in [device.Span.Overlaps], the CPU's addresses and the device's are compared apart.
func (g *Group) checkOverlap() error {
	if len(g.calls) < 2 {
		return nil
	}
	if err := g.checkOverlapAt(func(s device.Span) uintptr { return uintptr(s.UnsafePointer()) }); err != nil {
		return err
	}
	return g.checkOverlapAt(device.Span.UnsafeAddress)
}

func (g *Group) checkOverlapAt(addressOf func(device.Span) uintptr) error {
	g.accesses = g.accesses[:0]
	for i := range g.calls {
		g.addAccesses(i, addressOf(g.calls[i].Send), addressOf(g.calls[i].Recv))
	}
	slices.SortFunc(g.accesses, func(a, b access) int { return cmp.Compare(a.from, b.from) })
	var read, written access // those that end last, so far
	for _, a := range g.accesses {
		switch {
		case a.from < written.to:
			return g.overlapError(written, a)
		case a.writes && a.from < read.to:
			return g.overlapError(a, read)
		case a.writes:
			written = a
		case a.to > read.to:
			read = a
		}
	}
	return nil
}

// addAccesses leaves out of a call's reads what it also writes, so that no call conflicts
// with itself. An address is 0 for a span that has none of this kind.
func (g *Group) addAccesses(index int, send, recv uintptr) {
	call := &g.calls[index]
	add := func(base uintptr, from, to int, writes bool) {
		if base != 0 && from < to {
			g.accesses = append(g.accesses, access{base + uintptr(from), base + uintptr(to), index, writes})
		}
	}
	inPlace := call.Send.Overlaps(call.Recv)
	if call.Kind == driver.AllToAllV {
		size := call.Type.Size()
		for peer, received := range call.RecvParts {
			add(recv, received.Offset*size, (received.Offset+received.Count)*size, true)
			if sent := call.SendParts[peer]; !inPlace {
				add(send, sent.Offset*size, (sent.Offset+sent.Count)*size, false)
			}
		}
		return
	}
	if isUneven(call) {
		u, gathers := unevenOf(call), call.Kind == driver.AllGatherV
		whole, own := send, recv
		if gathers {
			whole, own = recv, send
		}
		add(own, 0, u.own.Len(), !gathers)
		for _, p := range u.parts {
			if from := p.Offset * u.size; !inPlace || whole+uintptr(from) != own {
				add(whole, from, from+p.Count*u.size, gathers)
			}
		}
		return
	}
	offset := int(address(call.Recv) - address(call.Send))
	switch {
	case !inPlace:
		add(recv, 0, call.Recv.Len(), true)
		add(send, 0, call.Send.Len(), false)
	case call.Kind.Reduces() || call.Kind == driver.AllToAll:
		add(recv, 0, call.Recv.Len(), true)
		add(send, 0, offset, false)
		add(send, offset+call.Recv.Len(), call.Send.Len(), false)
	default: // the input is where it belongs, and stays as it is
		add(send, 0, call.Send.Len(), false)
		add(recv, 0, -offset, true)
		add(recv, call.Send.Len()-offset, call.Recv.Len(), true)
	}
}

func (g *Group) overlapError(write, other access) error {
	verb := "reads"
	if other.writes {
		verb = "writes too"
	}
	return invalid("the calls overlap: call %d (%s) writes memory that call %d (%s) %s; use separate buffers, or separate groups",
		write.call+1, g.calls[write.call].Kind, other.call+1, g.calls[other.call].Kind, verb)
}
