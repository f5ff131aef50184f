package rma

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

// access keeps copies through the flat map off memory whose rank has closed its segment,
// since the mappings outlive that. A copier counts itself in and then reads the owner's
// flag; the owner sets its flag and then reads the counts. So one of them sees the other.
type access struct{ memory *symmem.Memory }

// accessHead begins each rank's part of the shared memory. One count for each rank of
// the island follows, of this rank's copies with that one.
type accessHead struct {
	closed atomic.Bool
	_      [124]byte // the counts change often, and others read the flag often
}

func newAccess(ctx context.Context, island *job.Group, logger *slog.Logger) (access, error) {
	size := int(unsafe.Sizeof(accessHead{})) + island.Size()*int(unsafe.Sizeof(atomic.Int32{}))
	memory, err := allocShared(ctx, island, size, logger)
	return access{memory}, err
}

// allocShared gives each rank of one machine size bytes of zeroed host memory, which all of them map.
func allocShared(ctx context.Context, group *job.Group, size int, logger *slog.Logger) (*symmem.Memory, error) {
	cpu, err := device.Open(host.Name, 0, device.Options{})
	if result := group.Vote(ctx, err); result != nil {
		if err == nil {
			result = errors.Join(result, cpu.Close())
		}
		return nil, result
	}
	memory, err := symmem.Alloc(ctx, group, cpu, size, symmem.Options{Channels: 1, Multicast: symmem.MulticastOff, Logger: logger})
	if closeErr := cpu.Close(); err != nil { // otherwise it goes with the memory, which reports any failure
		return nil, errors.Join(err, closeErr)
	}
	return memory, nil // a new memfd is all zeros
}

func (a access) closed(islandRank int) *atomic.Bool {
	return &(*accessHead)(a.memory.Peer(islandRank).UnsafePointer()).closed
}

func (a access) copies(by, with int) *atomic.Int32 {
	counts := unsafe.Add(a.memory.Peer(by).UnsafePointer(), unsafe.Sizeof(accessHead{}))
	return &unsafe.Slice((*atomic.Int32)(counts), a.memory.Size())[with]
}

// refuse refuses new copies, and waits for those that have begun. The ranks are the segment's, by island rank.
func (a access) refuse(ranks []int, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(timeout, lifetime.DefaultTimeout))
	defer cancel()
	own := a.memory.Rank()
	a.closed(own).Store(true)
	for islandRank, rank := range ranks {
		copies := a.copies(islandRank, own)
		err := wait.For(ctx, func() bool { return copies.Load() == 0 || !a.memory.MayWrite(islandRank) })
		if err != nil {
			return errs.New(errs.ErrBusy, "rank %d has a copy in flight with this rank's memory; Close may be tried again", rank)
		}
	}
	return nil
}
