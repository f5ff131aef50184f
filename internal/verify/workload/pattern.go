package workload

import (
	"math/big"
	"math/rand/v2"

	"github.com/halyard/halyard/ccl"
)

// period is prime, so that data misplaced by a power of two does not look right.
const period = 1021

// pattern defines every rank's input, and from that alone what a reduction gives.
// An element is given as its bits; only as many low bytes count as the type has.
type pattern struct {
	dataType ccl.DataType
	op       ccl.Op
	ranks    int
	extreme  bool
	// seed differs from call to call, so that an earlier result does not look right.
	seed uint64
}

// element returns the element of a rank's input, or of the [reduction], at a position.
func (p pattern) element(source, position int) uint64 {
	position %= period
	switch {
	case source == reduction && p.isFloat():
		return p.encode(p.reduceFloats(position))
	case source == reduction:
		return p.reduceIntegers(position)
	case p.isFloat():
		return p.encode(p.float(source, position))
	default:
		return p.integer(source, position)
	}
}

// tolerance is by how many units in the last place a result may be off. Only a float
// average needs any: libraries may scale each term by a rounded 1/ranks before they add.
func (p pattern) tolerance() uint64 {
	if p.isFloat() && p.op == ccl.Avg && p.ranks&(p.ranks-1) != 0 {
		return uint64(min(p.ranks, budgetOf(p.dataType).contributors)) + 2
	}
	return 0
}

func (p pattern) isFloat() bool { return p.dataType >= ccl.Float16 }

func (p pattern) isSigned() bool {
	return p.dataType == ccl.Int8 || p.dataType == ccl.Int32 || p.dataType == ccl.Int64
}

func (p pattern) noise(rank, position int) uint64 {
	return rand.NewPCG(p.seed, uint64(rank*period+position)).Uint64()
}

func (p pattern) integer(rank, position int) uint64 {
	noise := p.noise(rank, position)
	if p.op == ccl.Prod {
		noise |= 1 // even factors would soon wrap every product to zero
	}
	if p.extreme && position%2 == 0 { // each end of the signed and the unsigned range, or a step within it
		top := uint64(1) << (8*p.dataType.Size() - 1)
		step := noise % 2 * uint64(position/8%2)
		noise = [...]uint64{step, top - 1 - step, top + step, ^step}[position/2%4]
	}
	return p.wrap(noise)
}

func (p pattern) reduceIntegers(position int) uint64 {
	switch {
	case p.op == ccl.Avg:
		return p.averageIntegers(position)
	case p.isSigned():
		return p.wrap(uint64(fold(p.op, p.ranks, func(rank int) int64 { return int64(p.integer(rank, position)) })))
	default:
		return p.wrap(fold(p.op, p.ranks, func(rank int) uint64 { return p.integer(rank, position) }))
	}
}

func (p pattern) averageIntegers(position int) uint64 {
	var sum, term big.Int
	for rank := range p.ranks {
		if bits := p.integer(rank, position); p.isSigned() {
			sum.Add(&sum, term.SetInt64(int64(bits)))
		} else {
			sum.Add(&sum, term.SetUint64(bits))
		}
	}
	if sum.Quo(&sum, term.SetInt64(int64(p.ranks))).Sign() < 0 {
		return uint64(sum.Int64())
	}
	return sum.Uint64()
}

// wrap cuts an integer to the type's width, and extends it to 64 bits again.
func (p pattern) wrap(bits uint64) uint64 {
	excess := 64 - 8*p.dataType.Size()
	if p.isSigned() {
		return uint64(int64(bits<<excess) >> excess)
	}
	return bits << excess >> excess
}

// fold combines the ranks' values. For Avg it returns their sum.
func fold[T int64 | uint64 | float64](op ccl.Op, ranks int, value func(rank int) T) T {
	result := value(0)
	for rank := 1; rank < ranks; rank++ {
		switch next := value(rank); op {
		case ccl.Prod:
			result *= next
		case ccl.Max:
			result = max(result, next)
		case ccl.Min:
			result = min(result, next)
		default:
			result += next
		}
	}
	return result
}
