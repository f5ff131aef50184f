package p2p

import (
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// These are the pinned stages of one device.
	largeStages, smallStages = 4, 16
	maxPinnedDevices         = 16
	maxSparePageable         = 8
)

// stage is host memory through which one frame passes between a stream and a device.
type stage struct {
	span device.Span // has no device if it is pageable
}

func (s *stage) bytes(size int) []byte { return transport.Bytes(s.span)[:size] }

// stagePool has the engine's stages. Allocating or freeing pinned memory may wait for all of
// a device's streams, so callers allocate it and Close frees it. A lane that finds none spare
// takes pageable memory, and so never waits for another lane.
type stagePool struct {
	// allocating is held over the driver's call, and comes before mu.
	allocating sync.Mutex

	mu      sync.Mutex
	buffers []*device.Buffer // one for each device
	spare   []*stage
}

// prepareStages pins stages for the span's device, at its first use. It is for a caller's goroutine.
func (e *Engine) prepareStages(span device.Span) {
	if transport.OnCPU(span) || span.Err() != nil || !e.stages.lacks(span.Device()) || e.work.Hold() != nil {
		return
	}
	defer e.work.Release()
	if err := e.stages.pin(span.Device()); err != nil {
		e.options.Logger.Warn("device memory is staged in pageable memory", "reason", err)
	}
}

func (p *stagePool) lacks(on *device.Device) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.buffers) < maxPinnedDevices && !slices.ContainsFunc(p.buffers, func(b *device.Buffer) bool { return b.Span().Device() == on })
}

func (p *stagePool) pin(on *device.Device) error {
	p.allocating.Lock()
	defer p.allocating.Unlock()
	if !p.lacks(on) {
		return nil
	}
	const largeBytes = largeStages * wire.MaxPayload
	buffer, err := on.Alloc(device.PinnedMemory, largeBytes+smallStages*smallFrame)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.buffers = append(p.buffers, buffer)
	for i := range largeStages {
		p.spare = append(p.spare, &stage{buffer.Span().Slice(i*wire.MaxPayload, wire.MaxPayload)})
	}
	for i := range smallStages {
		p.spare = append(p.spare, &stage{buffer.Span().Slice(largeBytes+i*smallFrame, smallFrame)})
	}
	return nil
}

// get makes no driver call, and does not block.
func (p *stagePool) get(on *device.Device, payload int) *stage {
	size := smallFrame
	if payload > size {
		size = wire.MaxPayload
	}
	for _, owner := range [...]*device.Device{on, nil} {
		if s := p.takeSpare(owner, size); s != nil {
			return s
		}
	}
	return &stage{device.SpanOf(make([]byte, size))}
}

func (p *stagePool) takeSpare(owner *device.Device, size int) *stage {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range slices.Backward(p.spare) {
		if s.span.Device() == owner && s.span.Len() == size {
			p.spare = slices.Delete(p.spare, i, i+1)
			return s
		}
	}
	return nil
}

// put keeps every pinned stage, and the pageable ones that were used last.
func (p *stagePool) put(s *stage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = append(p.spare, s)
	pageable := 0
	for i, spare := range slices.Backward(p.spare) {
		if spare.span.Device() == nil {
			pageable++
		}
		if pageable > maxSparePageable {
			p.spare = slices.Delete(p.spare, i, i+1)
			return
		}
	}
}

// close follows the engine's last work.
func (p *stagePool) close() error {
	p.mu.Lock()
	buffers := p.buffers
	p.spare = nil
	p.mu.Unlock()
	return lifetime.CloseEach(buffers, (*device.Buffer).Close)
}
