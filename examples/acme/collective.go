package acme

import (
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
)

// runGroup makes all sends before any receive, so the calls may depend on each other.
func (c *comm) runGroup(calls []driver.Call) error {
	phase := map[driver.Kind]int{driver.Send: -2, driver.Recv: -1}
	slices.SortStableFunc(calls, func(a, b driver.Call) int { return phase[a.Kind] - phase[b.Kind] })
	for _, call := range calls {
		if err := c.exchange(call); err != nil {
			return err
		}
	}
	return nil
}

// exchange sends each rank its piece and then takes each one's, so it also works in place.
func (c *comm) exchange(call driver.Call) error {
	channel := 0
	if call.Kind == driver.Send || call.Kind == driver.Recv {
		channel = 1
	}
	for _, l := range c.links {
		if call.Kind != driver.Recv && goes(call, c.rank, l.peer) {
			if err := l.send(c.alive, message{channel, outgoing(call, l.peer)}); err != nil {
				return err
			}
		}
	}
	var terms [][]byte
	for _, l := range c.links {
		if call.Kind == driver.Send || !goes(call, l.peer, c.rank) {
			continue
		}
		place := incoming(call, l.peer)
		data, err := l.receive(c.alive, channel, len(place))
		if err != nil {
			return err
		}
		if call.Kind.Reduces() {
			terms = append(terms, data)
		} else {
			copy(place, data)
		}
	}
	if len(terms) > 0 {
		reducers[call.Type](call.Op, view(call.Recv), terms)
	}
	return nil
}

// goes reports whether the call has a piece from one rank to another.
func goes(call driver.Call, from, to int) bool {
	switch call.Kind {
	case driver.Send, driver.Reduce, driver.Gather:
		return to == call.Peer
	case driver.Recv, driver.Broadcast, driver.Scatter:
		return from == call.Peer
	default:
		return true
	}
}

func outgoing(call driver.Call, to int) []byte {
	switch call.Kind {
	case driver.ReduceScatter, driver.Scatter, driver.AllToAll:
		return part(call.Send, call.Type, driver.Part{Offset: to * call.Count, Count: call.Count})
	case driver.AllToAllV:
		return part(call.Send, call.Type, call.SendParts[to])
	default:
		return view(call.Send)
	}
}

func incoming(call driver.Call, from int) []byte {
	switch call.Kind {
	case driver.AllGather, driver.Gather, driver.AllToAll:
		return part(call.Recv, call.Type, driver.Part{Offset: from * call.Count, Count: call.Count})
	case driver.AllToAllV:
		return part(call.Recv, call.Type, call.RecvParts[from])
	default:
		return view(call.Recv)
	}
}

func part(span device.Span, t driver.DataType, p driver.Part) []byte {
	return view(span)[p.Offset*t.Size():][:p.Count*t.Size()]
}

func view(span device.Span) []byte {
	if span.Len() == 0 {
		return nil
	}
	return bytesAt(devicedriver.Pointer{Device: devicedriver.Address(span.UnsafeAddress())}, span.Len())
}
