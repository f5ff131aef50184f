//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/binding/average"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/job"
)

func newComm(ctx context.Context, l *library, config driver.Config) (driver.Comm, error) {
	c := &comm{config: config, library: l, turn: make(chan struct{}, 1)}
	c.blocking = config.Blocking && !l.constants.NeverBlocks || !l.support[NonBlocking].Supported
	c.issue = c.next.issue
	c.windows.open = map[C.hy_handle]struct{}{}
	c.failed, c.ended = make(chan struct{}), make(chan struct{})
	c.life.Init("communicator", config.Device.Options().CloseTimeout)
	if err := c.setUp(ctx); err != nil {
		return nil, c.life.Fail(err)
	}
	c.formed.Store(true)
	return c, nil
}

// setUp does all that can fail on one rank alone before the library waits for all.
func (c *comm) setUp(ctx context.Context) (err error) {
	if err := c.exchangeRankInfo(ctx, c.prepare()); err != nil {
		return err
	}
	c.board, err = board.New(ctx, c.config.Group)
	if err != nil {
		return err
	}
	c.life.Defer(c.board.Close)
	id, err := c.shareID(ctx)
	if err != nil {
		return err
	}
	err = c.join(ctx, id)
	if err != nil && !errors.Is(err, errInProgress) {
		err = c.fail(ctx, err)
	}
	if c.cc != nil {
		c.startMonitor()
	}
	if errors.Is(err, errInProgress) {
		return c.awaitLibrary(ctx, C.hy_queue{})
	}
	return err
}

// prepare makes this rank's own parts.
func (c *comm) prepare() (err error) {
	dev, group := c.config.Device, c.config.Group
	c.planner = planner{numbers: &c.library.vendor.Numbers, rank: group.Rank(), ranks: group.Size()}
	c.planner.workspace, err = dev.NewWorkspace()
	if err != nil {
		return err
	}
	c.life.Defer(c.planner.workspace.Close)
	c.planner.word, err = dev.Alloc(device.DeviceMemory, 1)
	if err != nil {
		return err
	}
	c.life.Defer(c.planner.close)
	if group.Size() > 1 || c.library.serial != nil { // not on first use: allocating may wait for a kernel that waits for this rank
		stage, err := dev.Alloc(device.PinnedMemory, average.StageBytes)
		if err != nil {
			return err
		}
		c.planner.stage = stage.Span()
		c.life.Defer(stage.Close)
	}
	return c.openCallContext()
}

func (c *comm) openCallContext() (err error) {
	if c.library.serial != nil {
		err = c.library.serial.open(c)
	} else {
		c.cc, err = c.library.callContextFor(c.config.Device)
	}
	if err != nil {
		return err
	}
	c.life.Defer(func() error {
		if c.cc == nil {
			return nil // join has handed it to a call that is still blocked
		}
		return c.cc.life.Close()
	})
	gpu, steps := c.cc.gpu, &c.cc.life
	c.ownStream, err = gpu.NewStream()
	if err != nil {
		return err
	}
	steps.Defer(func() error { return gpu.DestroyStream(c.ownStream) })
	c.stream = c.ownStream
	c.ownEvent, err = gpu.NewEvent(false)
	if err != nil {
		return err
	}
	c.event, c.previous = c.ownEvent, c.ownEvent
	steps.Defer(func() error { return gpu.DestroyEvent(c.ownEvent) })
	steps.Defer(func() error { return c.progress.destroy(gpu) })
	return nil
}

// rankInfo is what a rank tells the others before any of them calls the library.
type rankInfo struct {
	UUID    string                     `json:"uuid"`
	Support map[Feature]device.Support `json:"support"`
}

// exchangeRankInfo votes on the preparations, and finds the features that all ranks have.
func (c *comm) exchangeRankInfo(ctx context.Context, failure error) error {
	all, err := gather(ctx, c.config.Group, "ccl: devices", rankInfo{c.config.Device.Info().UUID, c.library.support}, failure)
	if err != nil {
		return err
	}
	c.shared = maps.Clone(all[0].Support) // so that the reasons are the same on all ranks
	for rank, other := range all {
		if first := slices.IndexFunc(all, func(i rankInfo) bool { return i.UUID == other.UUID }); first < rank {
			return errs.New(errs.ErrInvalidArgument, "ranks %d and %d are both on device %s, and %s needs a GPU for each rank; start fewer ranks, or give each its own device",
				first, rank, other.UUID, c.library.title())
		}
		for feature, support := range c.shared {
			if theirs := other.Support[feature]; support.Supported && !theirs.Supported {
				c.shared[feature] = device.Support{Reason: fmt.Sprintf("rank %d: %s", rank, theirs.Reason)}
			}
		}
	}
	c.planner.exchanges = c.shared[Exchanges].Supported && len(all) > 1 // RCCL's all-to-all can hang with one rank
	c.planner.scalesLate = c.shared[LateScaling].Supported && c.shared[ScaledSums].Supported
	return nil
}

// gather is [job.Group.Exchange] for a value.
func gather[T any](ctx context.Context, group *job.Group, step string, mine T, failure error) ([]T, error) {
	data, err := json.Marshal(mine)
	gathered, err := group.Exchange(ctx, step, job.Parcel{Data: data}, errors.Join(failure, err))
	if err != nil {
		return nil, err
	}
	all := make([]T, len(gathered))
	for rank, part := range gathered {
		if err := json.Unmarshal(part.Data, &all[rank]); err != nil {
			return nil, errs.New(errs.ErrInvalidArgument, "rank %d sent a malformed message: %w", rank, err)
		}
	}
	return all, nil
}

func (c *comm) shareID(ctx context.Context) ([]byte, error) {
	var mine []byte
	var err error
	if c.planner.rank == 0 && c.serial != nil {
		mine, err = c.serial.newID()
	} else if c.planner.rank == 0 {
		id := new(C.hy_ccl_id)
		mine, err = bytesOf(id), c.cc.check(C.hy_ccl_unique_id(c.cc.c, id))
	}
	gathered, err := c.config.Group.Exchange(ctx, "ccl: unique id", job.Parcel{Data: mine}, err)
	if err != nil {
		return nil, err
	}
	return gathered[0].Data, nil
}

func bytesOf(id *C.hy_ccl_id) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(id)), C.sizeof_hy_ccl_id)
}

// join makes the library's communicator, or begins to. A blocking one cannot be
// interrupted before it has a handle, so the call runs on its own goroutine. If ctx ends
// first, that goroutine keeps the call context and cleans up.
func (c *comm) join(ctx context.Context, shared []byte) error {
	if c.serial != nil {
		return c.serial.join(ctx, shared)
	}
	var id C.hy_ccl_id
	copy(bytesOf(&id), shared)
	cc := c.cc
	ranks, rank := C.int(c.planner.ranks), C.int(c.planner.rank)
	if !c.blocking {
		if !c.library.support[AnyThread].Supported {
			c.thread = startThread()
			c.life.Defer(c.thread.stop)
		}
		return cc.check(c.thread.doSetUpOrEnd(cc.c, func(cc *C.hy_call_context) C.int { return C.hy_ccl_init_non_blocking(cc, ranks, id, rank) }))
	}
	watched, stop := wait.Watch(ctx, c.board.Check)
	defer stop()
	result, abandoned := make(chan error), make(chan struct{})
	go func() {
		err := cc.check(onSpareThread(cc.c, func(cc *C.hy_call_context) C.int { return C.hy_ccl_init(cc, &cc.comm, ranks, id, rank) }))
		select {
		case result <- err:
		case <-abandoned:
			if cc.c.comm != 0 {
				err = cc.check(c.thread.doSetUpOrEnd(cc.c, abort))
			}
			c.config.Logger.Debug("an abandoned set-up has ended", "error", errors.Join(err, cc.life.Close()))
		}
	}()
	select {
	case err := <-result:
		return err
	case <-watched.Done():
		c.cc = nil
		close(abandoned)
		return context.Cause(watched)
	}
}
