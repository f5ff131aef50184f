// Package average takes an average that cannot overflow from a library that can only
// sum. Piece by piece, the CPU widens the input, all ranks sum that, and the CPU divides.
package average

import (
	"iter"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
)

const wideBytes = 1 << 20

// StageBytes is the size of the memory that the pieces pass through, one at a time. Both
// the CPU and the device must reach it. Widening at least doubles the size.
const StageBytes = wideBytes + wideBytes/2

// OfIntegers reports whether the call averages integers.
func OfIntegers(call *driver.Call) bool { return call.Op == driver.Avg && call.Type < driver.Float16 }

// Piece is a part of a call. Copy Input to Staged, call Widen, run Sum, and then,
// unless Output is empty, call Narrow and copy Result to Output.
type Piece struct {
	Input, Staged  device.Span
	Sum            driver.Call // an all-reduce in place, in the stage
	Result, Output device.Span

	dataType driver.DataType
	skipped  int // bytes of Sum before those that Result comes from
}

// Pieces splits the elements from..to of the input of a call that reduces.
func Pieces(stage device.Span, call driver.Call, rank, from, to int) iter.Seq[Piece] {
	wide, parts := simd.Type(call.Type).Wide()
	size, wideSize := call.Type.Size(), parts*driver.DataType(wide).Size()
	keptFrom := 0
	if call.Kind == driver.ReduceScatter {
		keptFrom = rank * call.Count
	}
	keptTo, step := keptFrom+call.Recv.Len()/size, wideBytes/wideSize
	return func(yield func(Piece) bool) {
		for at := from; at < to; at += step {
			count := min(step, to-at)
			sums := stage.Slice(0, count*wideSize)
			p := Piece{
				Input: call.Send.Slice(at*size, count*size), Staged: stage.Slice(wideBytes, count*size), dataType: call.Type,
				Sum: driver.Call{Kind: driver.AllReduce, Type: driver.DataType(wide), Op: driver.Sum, Count: count * parts, Send: sums, Recv: sums},
			}
			if first, end := max(at, keptFrom), min(at+count, keptTo); first < end {
				p.Output = call.Recv.Slice((first-keptFrom)*size, (end-first)*size)
				p.Result, p.skipped = p.Staged.Slice(0, p.Output.Len()), (first-at)*wideSize
			}
			if !yield(p) {
				return
			}
		}
	}
}

// Widen fills the input of Sum from Staged.
func (p Piece) Widen() {
	simd.Widen(p.Sum.Send.UnsafePointer(), p.Staged.UnsafePointer(), p.Staged.Len()/p.dataType.Size(), simd.Type(p.dataType))
}

// Narrow fills Result from the output of Sum.
func (p Piece) Narrow(ranks int) {
	sums := p.Sum.Recv.Slice(p.skipped, p.Sum.Recv.Len()-p.skipped)
	simd.Narrow(p.Result.UnsafePointer(), sums.UnsafePointer(), p.Result.Len()/p.dataType.Size(), simd.Type(p.dataType), ranks)
}
