package float16_test

import (
	"math"
	"sort"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/internal/base/simd/float16"
)

const signBit = 0x8000

// A format describes a 16-bit float by its parameters, so that the expected
// values come from arithmetic and not from the bit tricks under test.
type format struct {
	name               string
	fractionBits, bias int
	from               func(float32) uint16
	to                 func(uint16) float32
}

func eachFormat(t *testing.T, test func(*testing.T, format)) {
	for _, f := range []format{
		{"binary16", 10, 15, float16.FromFloat32, float16.ToFloat32},
		{"bfloat16", 7, 127, float16.BrainFromFloat32, float16.BrainToFloat32},
	} {
		t.Run(f.name, func(t *testing.T) { test(t, f) })
	}
}

func (f format) infinity() uint16 { return uint16(2*f.bias+1) << f.fractionBits }
func (f format) quiet() uint16    { return 1 << (f.fractionBits - 1) }

// magnitude is the value of a positive pattern. It reads infinity as the next
// power of two, which is how IEEE 754 defines overflow.
func (f format) magnitude(h uint16) float64 {
	exponent, significand := int(h>>f.fractionBits), int(h)%(1<<f.fractionBits)
	if exponent > 0 {
		significand += 1 << f.fractionBits
	}
	return math.Ldexp(float64(significand), max(exponent, 1)-f.bias-f.fractionBits)
}

func (f format) midpointAbove(h uint16) float64 { return (f.magnitude(h) + f.magnitude(h+1)) / 2 }

// nearest searches for the pattern closest to x, which must not be negative.
func (f format) nearest(x float32) uint16 {
	return uint16(sort.Search(int(f.infinity()), func(h int) bool {
		midpoint := f.midpointAbove(uint16(h))
		return float64(x) < midpoint || float64(x) == midpoint && h%2 == 0
	}))
}

func TestEveryValueWidensExactlyAndComesBack(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		for h := range f.infinity() + 1 {
			want := float32(math.Inf(1))
			if h < f.infinity() {
				want = float32(f.magnitude(h))
			}
			require.Equal(t, math.Float32bits(want), math.Float32bits(f.to(h)), "%#04x", h)
			require.Equal(t, math.Float32bits(-want), math.Float32bits(f.to(h|signBit)), "%#04x", h)
			require.Equal(t, h, f.from(want))
			require.Equal(t, h|signBit, f.from(-want))
		}
	})
}

func TestEveryNaNComesBackQuiet(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		for h := f.infinity() + 1; h < signBit; h++ {
			for _, nan := range []uint16{h, h | signBit} {
				require.True(t, math.IsNaN(float64(f.to(nan))), "%#04x", nan)
				require.Equal(t, nan|f.quiet(), f.from(f.to(nan)))
			}
		}
	})
}

func TestNaNIsNeverRounded(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		require.Equal(t, f.infinity()|f.quiet(), f.from(math.Float32frombits(0x7f80_0001)))
		require.Equal(t, uint16(0x7fff), f.from(math.Float32frombits(0x7fff_ffff)))
		require.Equal(t, uint16(0xffff), f.from(math.Float32frombits(0xffff_ffff)))
	})
}

func TestEveryTieGoesToEvenAndItsNeighboursDoNot(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		for h := range f.infinity() {
			tie := float32(f.midpointAbove(h))
			require.Equal(t, h+h%2, f.from(tie))
			require.Equal(t, (h+h%2)|signBit, f.from(-tie))
			require.Equal(t, h, f.from(math.Nextafter32(tie, 0)))
			require.Equal(t, h+1, f.from(math.Nextafter32(tie, math.MaxFloat32)))
		}
	})
}

func TestAnyValueRoundsToNearest(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		rapid.Check(t, func(t *rapid.T) {
			fraction := rapid.Uint32Range(0, 1<<23-1).Draw(t, "fraction")
			for exponent := range uint32(255) {
				x := math.Float32frombits(exponent<<23 | fraction)
				require.Equal(t, f.nearest(x), f.from(x), "%g", x)
			}
		})
	})
}
