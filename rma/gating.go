package rma

import (
	"context"
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// decideGating is collective, and says whether this rank's streams may wait for other ranks.
//
// A driver call may be held up by any stream of the GPU that waits. Where this rank's engine
// copies with device memory, a peer's transfer needs such a call at a time that nobody knows
// beforehand, and whatever a stream waits for may depend on that transfer.
func (s *setup) decideGating(ctx context.Context) (err error) {
	n := &s.network
	onGPU, hasValues := !s.device.Info().HostAccessible, s.device.Supports(device.CapStreamValues).Supported
	if slices.ContainsFunc(s.offers, func(o offer) bool { return o.OnDevice }) {
		byNIC, err := s.agreeOnRDMA(ctx)
		if err != nil {
			return err
		}
		n.staged = onGPU && s.copiesByDriver(byNIC)
		if n.staged {
			end := s.device.Serve()
			s.life.Defer(func() error { end(); return nil })
		}
		if n.staged && hasValues && s.local.Span().Device() == s.device {
			err = s.allocStaging()
		}
		if err := s.group.Vote(ctx, err); err != nil {
			return err
		}
	}
	// Host functions of a GPU may run one at a time, so none can stand in for a gate.
	n.gated = !onGPU || hasValues && !n.staged
	return nil
}

// copiesByDriver reports whether some routed transfer may need a device's copy in this process.
func (s *setup) copiesByDriver(byNIC bool) bool {
	for rank, theirs := range s.offers {
		if slices.Contains(s.island.islandRanks, rank) || byNIC && s.mayUseNIC(s.rank, rank) {
			continue
		}
		// Device memory of this machine may be mapped, and then this end makes the copy.
		if s.offers[s.rank].OnDevice || theirs.OnDevice && s.group.Machine(rank) == s.group.Machine(s.rank) {
			return true
		}
	}
	return false
}

func (s *setup) mayUseNIC(a, b int) bool {
	if netconn.TakesAll(s.options.Transport) {
		return netconn.ParseTransport(string(s.options.Transport)) == p2p.OFI
	}
	return s.group.Machine(a) != s.group.Machine(b)
}

// agreeOnRDMA reports whether NICs move every piece of every rank's part. The trial also
// registers the parts, which takes a driver call that must not wait for a first use.
func (s *setup) agreeOnRDMA(ctx context.Context) (bool, error) {
	var mine job.Parcel
	passed, err := s.tryRDMA(ctx)
	if passed {
		mine.Data = []byte{1}
	}
	results, err := s.group.Exchange(ctx, "rma: paths", mine, err)
	return !slices.ContainsFunc(results, func(p job.Parcel) bool { return len(p.Data) == 0 }), err
}

// tryRDMA asks for the route to this rank's partner, and to each rank whose partner it is.
func (s *setup) tryRDMA(ctx context.Context) (bool, error) {
	n := &s.network
	if n.data == nil {
		return true, nil
	}
	partner := s.partner(s.rank)
	if partner < 0 {
		return false, nil
	}
	for rank, theirs := range s.offers {
		if rank != partner && (theirs.Size == 0 || s.partner(rank) != s.rank) {
			continue
		}
		link, err := n.mesh.Peer(rank)
		if err != nil {
			return false, err
		}
		route, err := link.Route(ctx, n.data, link.Keys()[dataRegion])
		if err != nil || route.Path != p2p.RDMA {
			return false, err
		}
	}
	return n.data.WhollyByNIC(), nil
}

// partner returns a rank with a part that a NIC may reach, or -1. The search begins
// halfway round, which spreads the trials over the ranks.
func (s *setup) partner(of int) int {
	for i := range s.offers {
		rank := (of + len(s.offers)/2 + i) % len(s.offers)
		if s.offers[rank].Size > 0 && s.mayUseNIC(of, rank) {
			return rank
		}
	}
	return -1
}
