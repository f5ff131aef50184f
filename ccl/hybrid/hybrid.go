// Package hybrid joins ranks that no one collective library can: those of different
// vendors, or CPU ranks on different machines. Importing it lets [ccl.New] choose it
// where it is needed; its name is "hybrid". It exports nothing.
//
// The ranks that one library can serve form an island, and use that library among
// themselves. A collective goes in chunks, each in three phases: the island prepares a slice for
// each of its rails, the rails exchange those with other islands and reduce them on the CPU,
// and the island shares the result. On a GPU the first and last phases are queued on the
// caller's stream, and a worker carries out the second.
package hybrid

import (
	"cmp"
	"context"
	"unsafe"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/hybrid/internal/network"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/cluster/streamq/callq"
)

func init() { driver.RegisterBridge(bridge{}) }

type bridge struct{}

func (bridge) Name() string { return "hybrid" }

func (bridge) Backend() string { return "" }

func (bridge) Probe() (driver.Library, error) {
	yes := device.Support{Supported: true}
	return driver.Library{Version: "built in", SpansMachines: true, Capabilities: map[device.Capability]device.Support{
		ccl.CapMemAlloc: yes, ccl.CapRegister: yes, ccl.CapWindowRegister: yes,
		ccl.CapInt16: yes, ccl.CapBitwise: yes, ccl.CapPreMultiply: yes,
		ccl.CapFP8:       {Reason: "8-bit floats are moved, but not reduced, between islands"},
		ccl.CapGraphs:    {Reason: "between islands the host carries the data, and a replay cannot call on it"},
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
	group := c.config.Group
	c.topology, err = findIslands(ctx, c.config)
	if err != nil {
		return err
	}
	var cancel context.CancelCauseFunc
	c.alive, cancel = context.WithCancelCause(context.Background())
	c.life.DeferFoundation(func() error { cancel(errs.ErrClosed); return nil })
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
	c.network, err = network.New(ctx, network.Config{
		Group: group, Device: c.device, Host: c.host, Transport: c.config.Transport, Logger: c.config.Logger,
		Islands: c.islands, AreNeighbours: c.areNeighbours, StageBytes: len(c.chunks) * c.stageBytes(), Err: c.Err, Lost: c.board.Lost,
	})
	if err != nil {
		return err
	}
	c.life.Defer(c.network.Close)
	for i := range c.chunks {
		if stage := c.network.Stage(); stage.Len() > 0 {
			c.chunks[i].deviceStage = stage.Slice(i*c.stageBytes(), c.stageBytes())
		}
	}
	c.startWatching(cancel)
	c.recorder.SetBridge(recorder.Bridge{Awaits: c.awaits, Agreed: c.agreed, WideIsland: c.isWide})
	return nil
}

// prepare allocates all that calls will need: on a GPU, an allocation may wait for a stream that stands at a gate.
func (c *comm) prepare() (err error) {
	c.host, err = device.OpenDriver(host.Driver(), 0, c.device.Options())
	if err != nil {
		return err
	}
	c.life.Defer(c.host.Close)
	// alloc does nothing after the first failure. Pages of the CPU's memory cost nothing until they are used.
	alloc := func(on *device.Device, kind device.MemoryKind, size int) device.Span {
		var buffer *device.Buffer
		if err == nil {
			buffer, err = on.Alloc(kind, size)
		}
		if err != nil {
			return device.Span{}
		}
		c.life.Defer(buffer.Close)
		return buffer.Span()
	}
	c.life.Defer(c.spill.close)
	c.scratch, c.terms = alloc(c.device, device.DeviceMemory, c.chunkBytes()), alloc(c.device, device.DeviceMemory, c.chunkBytes())
	c.token = alloc(c.device, device.DeviceMemory, 1)
	c.team = team{comm: c, extents: make([]extent, len(c.islands)), edges: make([]edge, 0, len(c.distances)+1), sources: make([]unsafe.Pointer, 0, c.widest)}
	for i := range c.team.sums {
		c.team.sums[i] = alloc(c.host, device.DeviceMemory, widestGrowth*c.chunkBytes())
	}
	c.sent, c.received = make([]ccl.Part, len(c.islandRanks())), make([]ccl.Part, len(c.islandRanks()))
	c.exchangeBeside = c.runBeside
	if c.device.Info().HostAccessible {
		c.chunks[0].hostStage = alloc(c.device, device.DeviceMemory, c.stageBytes())
		return cmp.Or(err, c.calls.Init(c.device, callq.Library{Err: c.Err, Run: c.runOnCPU, Fail: c.fail}))
	}
	for i := range c.chunks {
		c.chunks[i].hostStage = alloc(c.device, device.PinnedMemory, c.stageBytes())
	}
	if err != nil {
		return err
	}
	return c.openGPU()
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
		if err == nil && c.gpu != nil {
			err = c.warmUpUnlessLost(ctx)
		}
		err = cmp.Or(c.fromIsland(err), group.Close())
	}
	return c.config.Group.Vote(ctx, c.ownVote(err))
}

// warmUpUnlessLost ends when any rank is lost, which nothing else watches for until the set-up is over.
// The vote that follows names that rank.
func (c *comm) warmUpUnlessLost(ctx context.Context) error {
	view := health.Of(c.config.Group)
	watched, stop := wait.Watch(ctx, func() error {
		for _, rank := range view.Suspects() {
			if view.Status(rank) != health.Alive {
				return errs.New(errs.ErrPeerLost, "a rank was lost while the island connected")
			}
		}
		return nil
	})
	defer stop()
	return c.gpu.warmUp(watched)
}
