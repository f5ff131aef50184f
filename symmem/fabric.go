package symmem

import (
	"context"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/health/board"
)

// spansMachines has one answer on all ranks. On one machine they use descriptors, which need no daemon.
func (s *setup) spansMachines() bool { return s.group.Machines() > 1 }

func (s *setup) checkFabric() error {
	if support := s.device.Supports(device.CapFabric); s.spansMachines() && !support.Supported {
		return errs.New(errs.ErrNotSupported, "symmetric memory on %d machines needs fabric handles: %s", s.group.Machines(), support.Reason)
	}
	return nil
}

// allocPad makes this rank's own pad, and returns its handle.
func (s *setup) allocPad() ([]byte, error) {
	buffer, handle, err := s.device.SymHostAllocFabric(s.pad.size())
	if err != nil {
		return nil, fmt.Errorf("for the signals: %w", err)
	}
	s.life.Defer(buffer.Close)
	s.pad.buffer, s.pad.base = buffer, buffer.Span().UnsafePointer()
	bytes, err := device.UnsafeSlice[byte](buffer.Span())
	clear(bytes)
	return handle.Bytes, err
}

// joinPads returns this rank's failure, for the next vote, or a result that all ranks have already.
func (s *setup) joinPads(ctx context.Context, offers []offer, mapErr error) (failure, result error) {
	if mapErr == nil {
		mapErr = s.mapPads(offers)
	}
	// A fabric handle holds no reference, so nobody may let go before all have imported.
	if err := s.group.Vote(ctx, mapErr); err != nil {
		return nil, err
	}
	b, err := board.New(ctx, s.group)
	if err != nil {
		return nil, err
	}
	s.life.Defer(b.Close)
	s.pad.network = newNetwork(&s.pad, b)
	stop := b.View().OnChange(s.pad.network.receive)
	s.life.Defer(func() error { stop(); return nil })
	return s.startSignals(), nil
}

func (s *setup) mapPads(offers []offer) error {
	if !s.device.Supports(device.CapStreamValues).Supported {
		return nil
	}
	handles := make([]device.Handle, s.ranks)
	for rank := range handles {
		handles[rank] = device.Handle{Kind: device.MemoryHandle, Bytes: offers[rank].Pad}
	}
	pads, err := s.device.SymFlatMap(handles)
	if err != nil {
		return fmt.Errorf("for the signals: %w", err)
	}
	s.life.Defer(pads.Close)
	s.words, s.padStride = pads.Span(), pads.Stride()
	return nil
}
