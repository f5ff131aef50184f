package hybrid

import (
	"context"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
)

// widestGrowth is how many times as long an element may be between islands.
const widestGrowth = 4

// reduction describes a step's input: so many terms, one after another, of count elements.
type reduction struct {
	dataType     driver.DataType
	op           driver.Op
	count, terms int
	// weight is how many ranks a term stands for, if it is an island's average.
	weight int
	// preMultiplies says that the one term has yet to be multiplied by the factor.
	preMultiplies bool
	factor        float64
}

// form is how elements travel while they are reduced between islands.
type form struct {
	summed simd.Type
	op     simd.Op
	size   int // of what stands for one element
	// wide says that they are as [simd.Widen] makes them, and converts that they are not of the call's type.
	wide, converts bool
}

func isShortFloat(t driver.DataType) bool { return t == driver.Float16 || t == driver.BFloat16 }

// chooseForm has an average summed in a wider type only if it might overflow. Finding that out
// takes a round of the team, which skipAgreement saves.
func (t *team) chooseForm(ctx context.Context, skipAgreement bool) (err error) {
	s, wide := t.step, false
	f := form{summed: simd.Type(s.dataType), op: simd.Op(s.op), size: s.dataType.Size()}
	if s.op == driver.Avg {
		f.op = simd.Sum
		wide = s.dataType != driver.Float16
		if wide && s.dataType.IsFloat() && !skipAgreement {
			wide, err = t.isAnySet(ctx, !simd.Summable(s.in.UnsafePointer(), s.count*s.terms, f.summed, t.ranks))
		}
	}
	switch {
	case wide:
		summed, parts := f.summed.Wide()
		f = form{summed: summed, op: f.op, size: parts * summed.Size(), wide: true, converts: true}
	case isShortFloat(s.dataType) && f.op <= simd.Prod:
		f = form{summed: simd.Float32, op: f.op, size: simd.Float32.Size(), converts: true}
	}
	t.form = f
	return err
}

// isAnySet tells the whole team whether any has passed true.
func (t *team) isAnySet(ctx context.Context, set bool) (bool, error) {
	flag := t.sums[0].Slice(0, 1)
	*(*bool)(flag.UnsafePointer()) = set
	t.form = form{summed: simd.Uint8, op: simd.Max}
	flag, err := t.double(ctx, flag, t.sums)
	return *(*bool)(flag.UnsafePointer()), err
}

// partial returns the buffer for sums.
func (t *team) partial() blocks {
	return blocks{span: t.sums[0].Slice(0, t.step.count*t.form.size), size: t.form.size}
}

// load chooses the form, and returns this island's share of the reduction in it.
func (t *team) load(ctx context.Context, skipAgreement bool) (blocks, error) {
	if err := t.chooseForm(ctx, skipAgreement); err != nil {
		return blocks{}, err
	}
	s, f, sums := t.step, &t.form, t.partial()
	if s.count == 0 || !f.converts && s.terms*s.weight == 1 && !s.preMultiplies {
		return blocks{s.in, f.size, s.stride}, nil
	}
	t.sources = t.sources[:0]
	for i := range s.terms * s.weight {
		t.sources = append(t.sources, unsafe.Add(s.in.UnsafePointer(), i/s.weight*s.count*s.dataType.Size()))
	}
	defer clear(t.sources)
	targets := [...]unsafe.Pointer{sums.span.UnsafePointer()}
	switch {
	case f.wide:
		simd.Widen(targets[0], t.sources[0], s.count, simd.Type(s.dataType))
		for _, term := range t.sources[1:] {
			pair := [...]unsafe.Pointer{targets[0], t.sums[1].UnsafePointer()}
			simd.Widen(pair[1], term, s.count, simd.Type(s.dataType))
			simd.Reduce(targets[:], pair[:], sums.span.Len()/f.summed.Size(), f.summed, f.op, 0)
		}
	case f.converts:
		simd.ReduceToFloat32(targets[0], t.sources, s.count, simd.Type(s.dataType), f.op)
		if s.preMultiplies {
			multiply(sums.span, sums.span, driver.Float32, s.factor)
		}
	case s.preMultiplies:
		multiply(sums.span, s.in, s.dataType, s.factor)
	default:
		simd.Reduce(targets[:], t.sources, s.count, f.summed, f.op, 0)
	}
	return sums, nil
}

// multiply fills to, which is from or apart from it, with the products.
func multiply(to, from device.Span, t driver.DataType, factor float64) {
	simd.WeightedSum([]unsafe.Pointer{to.UnsafePointer()}, []unsafe.Pointer{from.UnsafePointer()}, []float64{factor}, to.Len()/t.Size(), simd.Type(t))
}

// store turns finished sums into results. They may be in place already, unless the form converts.
func (t *team) store(results, sums device.Span) {
	s, divisor := t.step, 1
	if results.Len() == 0 {
		return
	}
	if s.op == driver.Avg {
		divisor = t.ranks
	}
	to, from := results.UnsafePointer(), sums.UnsafePointer()
	count, dataType := results.Len()/s.dataType.Size(), simd.Type(s.dataType)
	switch {
	case t.form.wide:
		simd.Narrow(to, from, count, dataType, divisor)
	case t.form.converts || divisor > 1 && dataType == simd.Float32:
		simd.FromFloat32(to, from, count, dataType, divisor)
	default:
		if to != from {
			simd.Copy(to, from, results.Len(), false)
		}
		if divisor > 1 {
			simd.Divide(to, count, dataType, divisor)
		}
	}
}
