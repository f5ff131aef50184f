//go:build cgo

package gpuccl

import (
	"context"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
)

// reduceOnHost queues a reduction that the library lacks, with the result that the library host gives. Piece by
// piece, an all-to-all hands each rank all terms of one slice, its CPU folds them, and an all-gather shares the results.
func (s *serialComm) reduceOnHost(ctx context.Context, call *driver.Call) error {
	if isEmpty(call) {
		return nil
	}
	stage, ranks, size := s.planner.stage, s.planner.ranks, call.Type.Size()
	s.scratchTaken = 0
	scratch, err := s.takeScratch(2 * stage.Len())
	if err != nil {
		return err
	}
	whole, terms := scratch.Slice(0, stage.Len()), scratch.Slice(stage.Len(), stage.Len())
	keptFrom := 0
	if call.Kind == driver.ReduceScatter {
		keptFrom = s.planner.rank * call.Recv.Len()
	}
	for at, step := 0, stage.Len()/size/ranks*ranks*size; at < call.Send.Len(); at += step {
		bytes := min(step, call.Send.Len()-at)
		slice := (bytes/size + ranks - 1) / ranks * size // the last ones may end in elements that nobody keeps
		if err := s.copy(whole.Slice(0, bytes), call.Send.Slice(at, bytes)); err != nil {
			return err
		}
		if err := s.foldPiece(ctx, call, whole, terms, slice); err != nil {
			return err
		}
		if first, end := max(at, keptFrom), min(at+bytes, keptFrom+call.Recv.Len()); first < end {
			if err := s.copy(call.Recv.Slice(first-keptFrom, end-first), whole.Slice(first-at, end-first)); err != nil {
				return err
			}
		}
	}
	return nil
}

// foldPiece replaces whole, which has a slice for each rank, by its reduction.
func (s *serialComm) foldPiece(ctx context.Context, call *driver.Call, whole, terms device.Span, slice int) error {
	stage, sources := s.planner.stage, make([]unsafe.Pointer, s.planner.ranks)
	for rank := range sources {
		sources[rank] = unsafe.Add(stage.UnsafePointer(), rank*slice)
	}
	t, op, all := simd.Type(call.Type), simd.Op(call.Op), len(sources)*slice
	if err := s.move(ctx, driver.AllToAll, whole, terms, slice, 0); err != nil {
		return err
	}
	if err := s.copy(stage.Slice(0, all), terms.Slice(0, all)); err != nil {
		return err
	}
	if err := s.cc.gpu.HostFunc(s.onStream, func() { simd.Reduce(sources[:1], sources, slice/t.Size(), t, op, 0) }); err != nil {
		return err
	}
	if err := s.copy(terms.Slice(0, slice), stage.Slice(0, slice)); err != nil {
		return err
	}
	return s.move(ctx, driver.AllGather, terms, whole, slice, 0)
}
