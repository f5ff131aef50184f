package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// The names of an engine's regions.
const (
	inboxRegion = "inboxes"
	stageRegion = "stage"
)

const (
	// A neighbour's collectives get wideSlot. All other inboxes of a channel share narrowBudget, within limits.
	wideSlot     = 128 << 10
	narrowBudget = 4 << 20

	// ShortestOnDevice is the fewest bytes of a part in the stage. For less, verbs may have the CPU read the device.
	ShortestOnDevice = 4 << 10
)

// inboxes is the memory that a rank's peers write through their engines, and as much again that it writes
// theirs from. It begins with the signals of each rank and channel.
type inboxes struct {
	network       *Network
	mesh          *peers.Mesh
	inbox, outbox *p2p.Region
	// These outlast the regions, which a failure closes.
	incoming, outgoing device.Span

	direct       bool
	whyNotDirect string
	stage        *p2p.Region // nil unless this rank is a GPU and may be direct
	staged       device.Span

	checks    sync.WaitGroup // of rings, which end when the engine is closed
	unflushed []*ring
}

func (n *Network) openEngine(mine *offer) error {
	c := &n.config
	mine.SocketDir = input.Clean(os.Getenv("HALYARD_SOCKET_DIR")) != ""
	if named := netconn.ParseTransport(cmp.Or(string(c.Transport), os.Getenv("HALYARD_TRANSPORT"))); named != p2p.Auto {
		mine.Only = named
	}
	if mine.Only == p2p.TCP {
		return nil
	}
	mesh, err := peers.Open(c.Group, peers.Options{
		Transport: c.Transport, CloseTimeout: c.Device.Options().CloseTimeout, Logger: c.Logger, Near: c.Device.Info().BusID,
		Forbid: []p2p.Path{p2p.Attached},
	})
	if err != nil {
		return err
	}
	mine.Fabric = slices.Contains(mesh.Transports(), p2p.OFI)
	n.inboxes = &inboxes{network: n, mesh: mesh}
	n.life.Defer(func() error { n.inboxes.checks.Wait(); return nil })
	n.life.Defer(mesh.Close)
	return nil
}

func (b *inboxes) setUp(ctx context.Context) error {
	b.whyNotDirect = b.ruleOutDirect()
	if err := b.mesh.Join(ctx, b.network.config.Group, b.register()); err != nil || b.whyNotDirect != "" {
		return err
	}
	reason, err := b.probe(ctx)
	reasons, err := b.network.config.Group.Exchange(ctx, "hybrid: direct", job.Parcel{Data: []byte(reason)}, err)
	if rank := slices.IndexFunc(reasons, func(p job.Parcel) bool { return len(p.Data) > 0 }); rank >= 0 {
		b.whyNotDirect = fmt.Sprintf("rank %d: %s", rank, reasons[rank].Data)
		b.network.config.Logger.Info("device memory goes through the host", "reason", b.whyNotDirect)
	}
	b.direct = b.whyNotDirect == ""
	return err
}

func (b *inboxes) register() (err error) {
	n := b.network
	size := b.offset(n.rank, len(n.conns), 0)
	if size == b.signalOffset(len(n.conns), 0) {
		return nil // no peer uses them
	}
	// add does nothing after the first failure. The memory is freed after the engine is closed.
	add := func(on *device.Device, kind device.MemoryKind, size int, options p2p.RegionOptions) (region *p2p.Region, span device.Span) {
		var buffer *device.Buffer
		if err == nil {
			buffer, err = on.Alloc(kind, size)
		}
		if err == nil {
			n.life.DeferFoundation(buffer.Close)
			span = buffer.Span()
			region, err = b.mesh.Register(span, options)
		}
		return region, span
	}
	// A new memfd is all zeros, and a rank of this machine can map it.
	b.inbox, b.incoming = add(n.config.Host, device.ShareableMemory, size, p2p.RegionOptions{Name: inboxRegion, Access: p2p.ReadWrite, Disposable: true})
	b.outbox, b.outgoing = add(n.config.Host, device.DeviceMemory, size, p2p.RegionOptions{})
	if b.whyNotDirect == "" && n.offers[n.rank].GPU {
		b.stage, b.staged = add(n.config.Device, device.DeviceMemory, n.config.StageBytes+ShortestOnDevice, p2p.RegionOptions{Name: stageRegion, Access: p2p.ReadWrite})
	}
	return err
}

func (b *inboxes) signalOffset(sender int, channel Channel) int {
	return (sender*int(Bulk) + int(channel)) * signalsSize
}

// offset returns where a sender's inbox begins in the receiver's memory.
func (b *inboxes) offset(receiver, sender int, channel Channel) int {
	offset := b.signalOffset(len(b.network.conns), 0)
	for earlier := range sender {
		if b.network.usesInbox(receiver, earlier) {
			offset += slots * (b.slotSize(receiver, earlier, Collectives) + b.slotSize(receiver, earlier, Messages))
		}
	}
	if channel == Messages {
		offset += slots * b.slotSize(receiver, sender, Collectives)
	}
	return offset
}

func (b *inboxes) slotSize(x, y int, channel Channel) int {
	if channel == Collectives && b.network.config.AreNeighbours(x, y) {
		return wideSlot
	}
	return min(max(narrowBudget/slots>>bits.Len(uint(len(b.network.conns)-1)), ShortestOnDevice), wideSlot)
}

// ruleOutDirect gives the same answer on all ranks.
func (b *inboxes) ruleOutDirect() string {
	n, islandOn := b.network, map[int]int{}
	if len(n.config.Islands) == 1 || !slices.ContainsFunc(n.offers, func(o offer) bool { return o.GPU }) {
		return "no GPU exchanges data with another island"
	}
	for rank, o := range n.offers {
		if !o.Fabric {
			return fmt.Sprintf("rank %d has no RDMA", rank)
		}
		machine := n.config.Group.Machine(rank)
		if island, seen := islandOn[machine]; seen && island != n.islandOf[rank] && o.Only != p2p.OFI {
			return fmt.Sprintf("rank %d shares its machine with another island", rank)
		}
		islandOn[machine] = n.islandOf[rank]
	}
	return ""
}

// probe has every stage registered with its NIC, as a source and as a target, since that takes
// the driver. It says why one cannot be.
func (b *inboxes) probe(ctx context.Context) (whyNot string, err error) {
	n, islands := b.network, b.network.config.Islands
	for island, ranks := range islands {
		next := islands[(island+1)%len(islands)]
		for i, rank := range ranks {
			switch prober := next[i%len(next)]; {
			case err != nil || whyNot != "":
			case rank == n.rank:
				whyNot, err = b.checkDirect(ctx, prober)
			case prober == n.rank:
				whyNot, err = b.checkDirect(ctx, rank)
			}
		}
	}
	return whyNot, err
}

// checkDirect says why some write to the peer would not be the NIC's.
func (b *inboxes) checkDirect(ctx context.Context, rank int) (whyNot string, err error) {
	peer, err := b.mesh.Peer(rank)
	if err != nil {
		return "", err
	}
	for _, key := range peer.Keys() {
		for _, local := range []*p2p.Region{b.outbox, cmp.Or(b.stage, b.outbox)} {
			route, err := peer.Route(ctx, local, key)
			if err != nil || route.Path != p2p.RDMA {
				return route.String(), err
			}
		}
	}
	return "", nil
}

// IsDirect reports whether parts may be [Part.Direct]. All ranks get one answer.
func (n *Network) IsDirect() bool { return n.inboxes != nil && n.inboxes.direct }

// Stage returns the device memory for direct parts. It is empty on the CPU.
func (n *Network) Stage() device.Span {
	if !n.IsDirect() || n.inboxes.stage == nil {
		return device.Span{}
	}
	return n.inboxes.staged.Slice(0, n.config.StageBytes)
}

func (b *inboxes) route(ctx context.Context, rank int) (p2p.Route, error) {
	peer, err := b.mesh.Peer(rank)
	if err == nil {
		err = peer.Connect(ctx)
	}
	if err != nil {
		return p2p.Route{}, withRank(rank, err)
	}
	route, err := peer.Route(ctx, b.outbox, peer.Keys()[inboxRegion])
	switch n := b.network; {
	case !n.offers[n.rank].GPU && !n.offers[rank].GPU:
	case b.direct:
		route.Reason += "; the NIC reaches device memory"
	default:
		route.Reason += "; device memory goes through the host, since " + b.whyNotDirect
	}
	return route, withRank(rank, err)
}

func (b *inboxes) flush(ctx context.Context, served func(peer int, channel Channel) bool) (err error) {
	for _, r := range b.unflushed {
		r.unflushed = false
		if err != nil {
			continue
		}
		b.network.awaited[r.rank].Store(true)
		err = r.flush(ctx)
		b.network.awaited[r.rank].Store(false)
		if errors.Is(err, errs.ErrPeerLost) && served(r.rank, r.channel) {
			err = nil
		}
		err = withRank(r.rank, err)
	}
	b.unflushed = b.unflushed[:0]
	return err
}
