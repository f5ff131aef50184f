package hybrid

import (
	"context"
	"errors"
	"io"
	"strconv"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/job"
)

func (c *comm) islandHas(capability device.Capability) bool {
	return c.island != nil && c.island.Supports(capability).Supported
}

// islandRegisters is false on a GPU. The island's calls pair the user's buffers with ours, and NCCL
// may hang if only some of a call's are registered. Registration is only a hint, so it succeeds anyway.
func (c *comm) islandRegisters(capability device.Capability) bool {
	return c.gpu == nil && c.islandHas(capability)
}

func (c *comm) MemAlloc(size int) (*device.Buffer, error) {
	switch {
	case c.islandHas(ccl.CapMemAlloc):
		return c.island.MemAlloc(size)
	case c.device.Supports(device.CapVMM).Supported:
		return c.device.Alloc(device.ShareableMemory, size)
	default:
		return c.device.Alloc(device.DeviceMemory, size)
	}
}

func (c *comm) Register(span device.Span) (io.Closer, error) {
	if c.islandRegisters(ccl.CapRegister) {
		registration, err := c.island.Register(span)
		if err == nil {
			return registration, nil
		}
		if !errors.Is(err, errs.ErrNotSupported) {
			return nil, c.fromIsland(err)
		}
	}
	return io.NopCloser(nil), nil
}

type window struct {
	comm   *comm
	island *ccl.Window // if there is one
}

func (c *comm) WindowRegister(ctx context.Context, span device.Span, _ driver.WindowOptions) (driver.Window, error) {
	if err := c.agreeOnLength(ctx, span); err != nil {
		return nil, err
	}
	if !c.islandRegisters(ccl.CapWindowRegister) {
		return &window{comm: c}, nil
	}
	// The island's calls are on slices, whose offsets differ between its ranks.
	island, err := c.island.WindowRegister(ctx, span, ccl.WindowOptions{Asymmetric: true})
	switch {
	case err == nil || errors.Is(err, errs.ErrNotSupported):
		return &window{comm: c, island: island}, nil
	case c.island.Err() != nil:
		return nil, c.fail(ctx, c.fromIsland(err))
	default:
		return nil, c.fromIsland(err)
	}
}

func (c *comm) agreeOnLength(ctx context.Context, span device.Span) error {
	gathered, err := c.config.Group.Exchange(ctx, "hybrid: window", job.Parcel{Data: []byte(strconv.Itoa(span.Len()) + " bytes")}, nil)
	lengths := make([]string, len(gathered))
	for rank, part := range gathered {
		lengths[rank] = string(part.Data)
	}
	if differ := format.Disagreement(lengths); differ != "" {
		return errs.New(errs.ErrInvalidArgument, "the ranks' windows differ: %s", differ)
	}
	return err
}

// Drain has only the island to wait for: no other rank reaches the memory unless a call here is in progress.
func (w *window) Drain(ctx context.Context) error {
	if err := w.comm.idle(ctx); err != nil || w.island == nil {
		return err
	}
	return w.island.Drain(ctx)
}

func (w *window) Close() error {
	if w.island == nil {
		return nil
	}
	return w.island.Close()
}
