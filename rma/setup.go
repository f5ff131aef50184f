package rma

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/symmem"
)

const (
	defaultChannels = 8
	maxChannels     = 1024
)

// Options tunes a set-up. All ranks must pass the same Channels and Transport.
type Options struct {
	// Channels is the number of signals from each rank to each (default 8, at most 1024).
	Channels int
	// Transport is [p2p.Options.Transport] for the ranks outside the flat map. TCP or OFI
	// carries all traffic, even within a machine.
	Transport p2p.Transport
	// Logger, if set, is told of fall-backs and connections.
	Logger *slog.Logger
}

// Alloc gives this rank size bytes on its device, of undefined content, and makes a
// segment of all ranks' memory. It is collective: all ranks succeed, or all undo their
// steps and return the same error, which names the rank. Ranks may differ in backend
// and size, and a size may be 0.
func Alloc(ctx context.Context, group *job.Group, dev *device.Device, size int, options Options) (*Segment, error) {
	return setUp(ctx, "rma.Alloc", group, dev, options, func(s *Segment) (device.Span, error) {
		if size == 0 {
			return device.Span{}, nil
		}
		kind := device.DeviceMemory
		if dev.Supports(device.CapVMM).Supported {
			kind = device.ShareableMemory
		}
		buffer, err := dev.Alloc(kind, size)
		if err != nil {
			return device.Span{}, err
		}
		s.life.Defer(buffer.Close)
		return buffer.Span(), nil
	})
}

// Register is [Alloc] over any memory that exists, a Go slice included. It stays in place
// until the segment is closed. Ranks of one machine and backend get a flat map if their
// spans meet the terms of [symmem.Register]. If not they use p2p, and [Segment.Route] says why.
func Register(ctx context.Context, group *job.Group, dev *device.Device, span device.Span, options Options) (*Segment, error) {
	return setUp(ctx, "rma.Register", group, dev, options, func(*Segment) (device.Span, error) { return span, nil })
}

// setup is one rank's way through a set-up. A step that fails here does not return: it
// carries the failure into the next exchange, where every rank learns of it.
type setup struct {
	*Segment
	group   *job.Group
	options Options
	span    device.Span
	offers  []offer
}

// offer is what each rank tells the others first.
type offer struct {
	Options string `json:"options"` // must be equal on all ranks
	Backend string `json:"backend"`
	Size    int    `json:"size"`
	// OnDevice is set if the CPU cannot reach the part.
	OnDevice bool `json:"on_device"`
}

func setUp(ctx context.Context, op string, group *job.Group, dev *device.Device, options Options, obtain func(*Segment) (device.Span, error)) (*Segment, error) {
	if group == nil {
		return nil, errs.Wrap(op, "", invalid("the group is nil"))
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	s := &setup{group: group, options: options, Segment: &Segment{
		device: dev, rank: group.Rank(), channels: cmp.Or(options.Channels, defaultChannels), peers: make([]peer, group.Size()),
	}}
	var timeout time.Duration
	if dev != nil {
		timeout = dev.Options().CloseTimeout
	}
	s.life.Init("segment", timeout)
	if err := s.run(ctx, obtain); err != nil {
		return nil, errs.Wrap(op, "", s.life.Fail(err))
	}
	return s.Segment, nil
}

func (s *setup) run(ctx context.Context, obtain func(*Segment) (device.Span, error)) error {
	mine, err := s.offer(obtain)
	messages, err := s.group.Exchange(ctx, "rma: offers", mine, err)
	if err != nil {
		return err
	}
	if err := s.compare(messages); err != nil {
		return err // every rank has the same result
	}
	s.board, err = board.New(ctx, s.group)
	if err != nil {
		return err
	}
	s.life.Defer(s.board.Close)
	// The watcher is stopped last: what is closed before it may wait for a rank that goes silent.
	stopWatching := func() {}
	s.alive, s.cancel = context.WithCancelCause(context.Background())
	s.life.Defer(func() error { stopWatching(); s.network.workers.Wait(); return nil })
	whyNot, err := s.formIsland(ctx)
	if err != nil {
		return err
	}
	if len(s.island.islandRanks) < len(s.peers) { // then so it is on every rank
		if err := s.formNetwork(ctx); err != nil {
			return err
		}
	}
	s.assignRoutes(whyNot)
	s.life.Settle = s.finish
	stopWatching = s.watch(s.board.View())
	return nil
}

func (s *setup) offer(obtain func(*Segment) (device.Span, error)) (none job.Parcel, err error) {
	switch {
	case s.device == nil:
		return none, invalid("the device is nil")
	case s.channels < 1 || s.channels > maxChannels:
		return none, invalid("there can be 1 to %d channels, not %d", maxChannels, s.channels)
	}
	s.span, err = obtain(s.Segment)
	if err != nil {
		return none, err
	}
	s.local, err = cmp.Or(s.span.Device(), s.device).Borrow(s.span)
	if err != nil {
		return none, err
	}
	s.life.Defer(s.local.Close)
	data, err := json.Marshal(offer{
		Options: fmt.Sprintf("%d channels and transport %s", s.channels, netconn.ParseTransport(string(s.options.Transport))),
		Backend: s.device.Backend(), Size: s.span.Len(), OnDevice: s.span.Len() > 0 && s.span.UnsafePointer() == nil,
	})
	return job.Parcel{Data: data}, err
}

func (s *setup) compare(messages []job.Parcel) error {
	s.offers = make([]offer, len(messages))
	options := make([]string, len(messages))
	for rank, message := range messages {
		if err := json.Unmarshal(message.Data, &s.offers[rank]); err != nil {
			return invalid("the offer of rank %d is malformed: %w", rank, err)
		}
		options[rank], s.peers[rank].size = s.offers[rank].Options, s.offers[rank].Size
	}
	if differ := format.Disagreement(options); differ != "" {
		return invalid("ranks differ in options: %s", differ)
	}
	return nil
}

// whyNotFlat says why a rank can never be in this one's flat map, or returns "".
func (s *setup) whyNotFlat(rank int) string {
	switch {
	case netconn.TakesAll(s.options.Transport):
		return fmt.Sprintf("the transport %s was named", s.options.Transport)
	case s.group.Machine(rank) != s.group.Machine(s.rank):
		return "it is on another machine"
	case s.offers[rank].Backend != s.offers[s.rank].Backend:
		return fmt.Sprintf("its backend is %s, and this rank's is %s", s.offers[rank].Backend, s.offers[s.rank].Backend)
	default:
		return ""
	}
}

// formIsland maps the ranks of this machine and backend, or says why that was not done.
func (s *setup) formIsland(ctx context.Context) (whyNot string, err error) {
	if netconn.TakesAll(s.options.Transport) {
		return "", nil
	}
	var islandRanks []int
	for rank := range s.peers {
		if s.whyNotFlat(rank) == "" {
			islandRanks = append(islandRanks, rank)
		}
	}
	group := s.group
	if len(islandRanks) < len(s.peers) {
		group, err = s.group.Split(ctx, islandRanks[0], 0)
		if err != nil {
			return "", err
		}
		s.life.Defer(group.Close) // not before, or an island rank's death would read as its leaving
	}
	refusal := s.mapIsland(ctx, group, islandRanks)
	// If the cause was a lost rank or an ended context, the vote fails too.
	if err := s.group.Vote(ctx, s.device.Err()); err != nil || refusal == nil {
		return "", err
	}
	if len(islandRanks) > 1 {
		s.options.Logger.Warn("ranks of one machine and backend fall back to p2p", "rank", s.rank, "ranks", islandRanks, "reason", refusal)
	}
	return fmt.Sprintf("ranks %v have no flat map: %v", islandRanks, refusal), nil
}

// mapIsland has one result for all ranks of the island.
func (s *setup) mapIsland(ctx context.Context, group *job.Group, islandRanks []int) error {
	access, err := newAccess(ctx, group, s.options.Logger)
	if err != nil {
		return err
	}
	s.life.DeferFoundation(access.memory.Close)
	// It follows the map's Close, before which this rank's streams may be waiting for puts.
	s.life.DeferFoundation(func() error { return access.refuse(islandRanks, s.device.Options().CloseTimeout) })
	memory, err := symmem.Register(ctx, group, s.device, s.span, symmem.Options{Channels: s.channels, Multicast: symmem.MulticastOff, Logger: s.options.Logger})
	if err != nil {
		return err
	}
	s.life.Defer(memory.Close)
	s.island = island{memory, islandRanks, access}
	return nil
}

func (s *setup) formNetwork(ctx context.Context) (err error) {
	s.network.mesh, err = peers.New(ctx, s.group, s.meshOptions())
	if err != nil {
		return err
	}
	s.life.Defer(s.network.mesh.Close)
	return s.decideGating(ctx)
}

func (s *setup) meshOptions() peers.Options {
	return peers.Options{
		Transport: s.options.Transport, CloseTimeout: s.device.Options().CloseTimeout, Logger: s.options.Logger,
		Near: s.device.Info().BusID, Prepare: s.register,
	}
}

func (s *setup) assignRoutes(whyNot string) {
	for rank := range s.peers {
		p := &s.peers[rank]
		if islandRank := slices.Index(s.island.islandRanks, rank); islandRank >= 0 {
			p.flat, p.reason = s.island.newFlatPeer(rank, islandRank), "it is on the same machine and backend"
			s.life.Defer(p.flat.endQueued)
			continue
		}
		onCPUs := !s.offers[rank].OnDevice && !s.offers[s.rank].OnDevice
		p.routed, p.reason = &routedPeer{segment: s.Segment, rank: rank, onCPUs: onCPUs}, cmp.Or(s.whyNotFlat(rank), whyNot)
	}
}
