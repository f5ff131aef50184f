//go:build cgo && (cuda || maca)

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
	c.keeper = keeper{alarm: make(chan struct{}, 1), closing: make(chan struct{}), failed: make(chan struct{}), ended: make(chan struct{})}
	c.life.Init("communicator", config.Device.Options().CloseTimeout)
	if err := c.setUp(ctx); err != nil {
		return nil, c.life.Fail(err)
	}
	return c, nil
}

// setUp does all that can fail on one rank alone before the library waits for all.
func (c *comm) setUp(ctx context.Context) (err error) {
	if err := c.meet(ctx, c.prepare()); err != nil {
		return err
	}
	if c.board, err = board.New(ctx, c.config.Group, c.config.Logger); err != nil {
		return err
	}
	c.life.Defer(c.board.Close)
	id, err := c.shareID(ctx)
	if err != nil {
		return err
	}
	err = c.join(ctx, id)
	if c.line != nil {
		c.startKeeper()
	}
	if errors.Is(err, errInProgress) {
		return c.awaitLibrary(ctx, C.hy_queue{})
	}
	return err
}

// prepare makes this rank's own parts.
func (c *comm) prepare() (err error) {
	dev, group := c.config.Device, c.config.Group
	c.planner = planner{device: dev, rank: group.Rank(), ranks: group.Size()}
	if c.planner.word, err = dev.Alloc(device.DeviceMemory, 1); err != nil {
		return err
	}
	c.life.Defer(c.planner.close)
	if group.Size() > 1 { // not on first use: allocating may wait for a kernel that waits for this rank
		stage, err := dev.Alloc(device.PinnedMemory, average.StageBytes)
		if err != nil {
			return err
		}
		c.planner.stage = stage.Span()
		c.life.Defer(stage.Close)
	}
	return c.openLine()
}

func (c *comm) openLine() (err error) {
	if c.line, err = c.library.lineTo(c.config.Device); err != nil {
		return err
	}
	c.life.Defer(func() error {
		if c.line == nil {
			return nil // join has left it to a call that is still blocked
		}
		return c.line.life.Close()
	})
	gpu, steps := c.line.gpu, &c.line.life
	if c.ownStream, err = gpu.NewStream(); err != nil {
		return err
	}
	steps.Defer(func() error { return gpu.DestroyStream(c.ownStream) })
	c.stream = C.hy_handle(c.ownStream)
	if c.event, err = gpu.NewEvent(false); err == nil {
		steps.Defer(func() error { return gpu.DestroyEvent(c.event) })
	}
	return err
}

// introduction is what a rank tells the others before any of them calls the library.
type introduction struct {
	UUID    string                     `json:"uuid"`
	Support map[Feature]device.Support `json:"support"`
}

// meet votes on the preparations, and finds the features that all ranks have.
func (c *comm) meet(ctx context.Context, failure error) error {
	all, err := gather(ctx, c.config.Group, "ccl: devices", introduction{c.config.Device.Info().UUID, c.library.support}, failure)
	if err != nil {
		return err
	}
	c.shared = maps.Clone(all[0].Support) // so that the reasons are the same on all ranks
	for rank, other := range all {
		if first := slices.IndexFunc(all, func(i introduction) bool { return i.UUID == other.UUID }); first < rank {
			return errs.New(errs.ErrInvalidArgument, "ranks %d and %d are both on device %s, and %s needs a GPU for each rank; start fewer ranks, or give each its own device",
				first, rank, other.UUID, c.library.title())
		}
		for feature, support := range c.shared {
			if theirs := other.Support[feature]; support.Supported && !theirs.Supported {
				c.shared[feature] = device.Support{Reason: fmt.Sprintf("rank %d: %s", rank, theirs.Reason)}
			}
		}
	}
	c.planner.exchanges = c.shared[Exchanges].Supported
	c.planner.scalesLate = c.shared[LateScaling].Supported && c.shared[ScaledSums].Supported
	return nil
}

// gather is [job.Group.Exchange] for a value.
func gather[T any](ctx context.Context, group *job.Group, step string, mine T, failure error) ([]T, error) {
	data, err := json.Marshal(mine)
	parcels, err := group.Exchange(ctx, step, job.Parcel{Data: data}, errors.Join(failure, err))
	if err != nil {
		return nil, err
	}
	all := make([]T, len(parcels))
	for rank, parcel := range parcels {
		if err := json.Unmarshal(parcel.Data, &all[rank]); err != nil {
			return nil, errs.New(errs.ErrInvalidArgument, "rank %d sent a malformed message: %w", rank, err)
		}
	}
	return all, nil
}

func (c *comm) shareID(ctx context.Context) (C.hy_ccl_id, error) {
	id := new(C.hy_ccl_id)
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(id)), C.sizeof_hy_ccl_id)
	var mine []byte
	var err error
	if c.planner.rank == 0 {
		mine, err = bytes, c.line.check(C.hy_ccl_unique_id(c.line.c, id))
	}
	parcels, err := c.config.Group.Exchange(ctx, "ccl: unique id", job.Parcel{Data: mine}, err)
	if err == nil {
		copy(bytes, parcels[0].Data)
	}
	return *id, err
}

// join makes the library's communicator, or begins to. A blocking one cannot be
// interrupted before it has a handle, so the call runs apart, and if we give up it
// keeps the line and cleans up after itself.
func (c *comm) join(ctx context.Context, id C.hy_ccl_id) error {
	line, ranks, rank := c.line, C.int(c.planner.ranks), C.int(c.planner.rank)
	if !c.blocking {
		if !c.library.support[AnyThread].Supported {
			c.thread = startThread()
			c.life.Defer(c.thread.stop)
		}
		return c.joined(ctx, line.check(c.thread.do(line.c, func(line *C.hy_line) C.int { return C.hy_ccl_init_non_blocking(line, ranks, id, rank) })))
	}
	watched, stop := wait.Watch(ctx, c.board.Check)
	defer stop()
	result, abandoned := make(chan error), make(chan struct{})
	go func() {
		err := line.check(C.hy_ccl_init(line.c, &line.c.comm, ranks, id, rank))
		select {
		case result <- err:
		case <-abandoned:
			if line.c.comm != 0 {
				err = line.check(C.hy_ccl_abort(line.c, line.c.comm))
			}
			c.config.Logger.Debug("an abandoned set-up has ended", "error", errors.Join(err, line.life.Close()))
		}
	}()
	select {
	case err := <-result:
		return c.joined(ctx, err)
	case <-watched.Done():
		c.line = nil
		close(abandoned)
		return c.fail(ctx, context.Cause(watched))
	}
}

func (c *comm) joined(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, errInProgress) {
		return err
	}
	return c.fail(ctx, err)
}
