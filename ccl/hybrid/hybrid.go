// Package hybrid joins ranks that no one collective library can: those of different
// vendors, or CPU ranks on different machines. Importing it lets [ccl.New] choose it
// where it is needed; its name is "hybrid". It exports nothing.
//
// The ranks that one library can serve form an island, and use that library among
// themselves. Between islands, data moves through package p2p and is reduced on the
// CPU. A large collective goes in chunks, each in three stages: the island prepares
// a slice on each of its ranks, the ranks that hold the same elements in different
// islands exchange them, and the island shares the result. Two chunks are under way
// at a time.
package hybrid

import (
	"cmp"
	"context"
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/binding/average"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/cluster/streamq"
)

func init() { driver.RegisterBridge(bridge{}) }

type bridge struct{}

func (bridge) Name() string { return "hybrid" }

func (bridge) Backend() string { return "" }

func (bridge) Probe() (driver.Library, error) {
	yes := device.Support{Supported: true}
	return driver.Library{Version: "built in", SpansMachines: true, Capabilities: map[device.Capability]device.Support{
		ccl.CapMemAlloc: yes, ccl.CapRegister: yes, ccl.CapWindowRegister: yes,
		ccl.CapFP8:       {Reason: "8-bit floats are moved, but not reduced, between islands"},
		ccl.CapSafeAbort: {Reason: "that is up to each island's library"},
	}}, nil
}

func (bridge) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	c := &comm{config: config, device: config.Device, rank: config.Group.Rank(), ranks: config.Group.Size(), recorder: recorder.From(ctx)}
	c.life.Init("communicator", c.device.Options().CloseTimeout)
	if err := c.setUp(ctx); err != nil {
		return nil, c.life.Fail(err)
	}
	return c, nil
}

func (c *comm) setUp(ctx context.Context) (err error) {
	group, logger := c.config.Group, c.config.Logger
	c.topology, err = findIslands(ctx, c.config)
	if err != nil {
		return err
	}
	if err := group.Vote(ctx, c.prepare()); err != nil {
		return err
	}
	if err := c.formIsland(ctx); err != nil {
		return err
	}
	c.board, err = board.New(ctx, group)
	if err != nil {
		return err
	}
	c.life.Defer(c.board.Close)
	options := peers.Options{
		Transport: c.config.Transport, CloseTimeout: c.device.Options().CloseTimeout, Logger: logger,
		Near: c.device.Info().BusID,
	}
	c.mesh, err = peers.New(ctx, group, options)
	if err != nil {
		return err
	}
	c.life.Defer(c.mesh.Close)
	c.startWatching()
	isRemote := func(rank int) bool { return group.Machine(rank) != group.Machine(c.rank) }
	c.recorder.SetBridge(recorder.Bridge{Awaits: c.awaits, WideIsland: slices.ContainsFunc(c.islandRanks(), isRemote)})
	return nil
}

// prepare allocates all that calls will need: on a GPU, an allocation may wait for a blocked stream.
func (c *comm) prepare() (err error) {
	c.gates, err = streamq.NewPool(c.device)
	if err != nil {
		return err
	}
	c.life.Defer(c.gates.Close)
	// alloc does nothing after the first failure.
	alloc := func(kind device.MemoryKind, size int) device.Span {
		if c.device.Info().HostAccessible {
			kind = device.DeviceMemory // whose pages cost nothing until they are used
		}
		var buffer *device.Buffer
		if err == nil {
			buffer, err = c.device.Alloc(kind, size)
		}
		if err != nil {
			return device.Span{}
		}
		c.life.Defer(buffer.Close)
		return buffer.Span()
	}
	c.stage = alloc(device.PinnedMemory, average.StageBytes)
	for i := range c.slots {
		p := &c.slots[i]
		p.comm, p.channel = c, firstSlotChannel+uint64(i)
		p.scratch = alloc(device.DeviceMemory, c.chunkSize())
		p.inbox = alloc(device.PinnedMemory, c.longestSlice())
		if !c.device.Info().HostAccessible {
			p.staged = alloc(device.PinnedMemory, c.longestSlice())
		}
	}
	return err
}

func (c *comm) formIsland(ctx context.Context) error {
	if c.widest == 1 {
		return nil
	}
	color := c.ownIsland
	if len(c.islandRanks()) == 1 {
		color = ccl.NoColor
	}
	group, err := c.config.Group.Split(ctx, color, 0)
	if err != nil {
		return err
	}
	if group != nil {
		c.island, err = ccl.New(health.Inner(ctx), group, c.device, ccl.Options{Driver: c.config.Native, Logger: c.config.Logger, Blocking: c.config.Blocking})
		if err == nil {
			c.life.Defer(c.island.Close)
		}
		err = cmp.Or(c.fromIsland(err), group.Close())
	}
	return c.config.Group.Vote(ctx, c.ownVote(err))
}
