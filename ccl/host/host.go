// Package host runs collectives on CPUs, over symmetric memory. Importing it
// registers the library "host", which serves the device backend of that name.
//
// Reductions fold the ranks in order, and 16-bit floats accumulate in float32, so
// every rank gets the same bits, run after run, wherever the buffers lie. Ranks that
// call different collectives, or whose Send and Recv differ in length or type, get an
// error, not a hang.
//
// A collective is a series of rounds, in each of which every rank fills a slot and
// waits for the others'. The first round compares the calls and picks a route:
//
//   - inline: small inputs travel in that same round, and no other is needed;
//   - direct: inputs in windows are read, and results written, where they lie;
//   - attached: the kernel copies large blocks from ordinary memory, where that is allowed and faster;
//   - staged: anything else passes through shared stages piece by piece.
//
// Among more than 16 ranks a round goes up and down a tree; see docs/internals/collectives.md.
package host

import (
	"context"
	"errors"
	"io"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicehost "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/cluster/streamq/callq"
	"github.com/halyard/halyard/symmem"
)

func init() { driver.Register(Driver()) }

// Driver returns the library, for a wrapper to stand on.
func Driver() driver.Driver { return library{} }

type library struct{}

func (library) Name() string { return "host" }

func (library) Backend() string { return devicehost.Name }

func (library) Probe() (driver.Library, error) {
	yes := device.Support{Supported: true}
	return driver.Library{
		Version: "built in, " + simd.Name() + " kernels", ChecksCalls: true,
		Capabilities: map[device.Capability]device.Support{
			driver.CapMemAlloc: yes, driver.CapRegister: yes, driver.CapWindowRegister: yes, driver.CapSafeAbort: yes,
			driver.CapInt16: yes, driver.CapBitwise: yes, driver.CapPreMultiply: yes,
			driver.CapGraphs: {Reason: "the CPU has no graphs"},
			driver.CapFP8:    {Reason: "8-bit floats are moved, but not reduced, on the CPU"},
		},
	}, nil
}

func (library) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	group := config.Group
	if group.Size() > maxRanks {
		return nil, errs.New(errs.ErrNotSupported, "a communicator on one machine has at most %d ranks, not %d", maxRanks, group.Size())
	}
	c := &comm{config: config, rank: group.Rank(), ranks: group.Size(), layout: newLayout(group.Size())}
	err := c.queue.Init(config.Device, callq.Library{Err: c.checkFailed, Run: c.run, Fail: c.fail})
	if err != nil {
		return nil, err
	}
	c.control, err = symmem.Alloc(ctx, group, config.Device, c.size(), c.memoryOptions())
	if err != nil {
		return nil, err
	}
	// A new memfd is all zeros, which is the state that the protocol starts from.
	c.areas = bases(c.control)
	c.policy.Among(c.rank, c.ranks, group.SameProcess)
	c.windows.Store(&windowSet{})
	c.sources, c.targets = make([]unsafe.Pointer, c.ranks), make([]unsafe.Pointer, c.ranks+1)
	c.from, c.to = make([]unsafe.Pointer, c.ranks), make([]unsafe.Pointer, c.ranks)
	c.factors = make([]float64, c.ranks)
	c.blocked = make([][2]bool, c.ranks)
	c.prepareAttach()
	if c.ranks > maxFlat {
		if err := c.plantTree(ctx); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

func (c *comm) memoryOptions() symmem.Options {
	return symmem.Options{Channels: 1, Multicast: symmem.MulticastOff, Logger: c.config.Logger}
}

func bases(memory *symmem.Memory) []unsafe.Pointer {
	all := make([]unsafe.Pointer, memory.Size())
	for rank := range all {
		all[rank] = memory.Peer(rank).UnsafePointer()
	}
	return all
}

func (c *comm) MemAlloc(size int) (*device.Buffer, error) {
	return c.config.Device.Alloc(device.ShareableMemory, size)
}

// Register has nothing to prepare: only a window lets other processes reach memory.
func (*comm) Register(device.Span) (io.Closer, error) { return io.NopCloser(nil), nil }
