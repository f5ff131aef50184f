// Arithmetic as the libraries do it: rounded to the type after every step, with an average
// of floats scaled by a rounded factor, and a minimum or maximum that ignores NaN.
#include <math.h>

#include "ccl.h"

size_t type_size(int type) {
	static const unsigned char sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
	return sizes[type];
}

// A format is a float of 8 or 16 bits.
struct format {
	int exponent_bits, fraction_bits;
	unsigned finite, overflow; // the patterns of the largest number, and of what is larger
	bool has_infinity;
};

static const struct format formats[] = {
	[FLOAT16] = {5, 10, 0x7bff, 0x7c00, true},
	[BFLOAT16] = {8, 7, 0x7f7f, 0x7f80, true},
	[E4M3] = {4, 3, 0x7e, 0x7e, false},
	[E5M2] = {5, 2, 0x7b, 0x7b, true},
};

union double_bits {
	double value;
	uint64_t bits;
};

enum { DOUBLE_BIAS = 1023, DOUBLE_FRACTION_BITS = 52 };

static int bias_of(const struct format *f) { return BIT(f->exponent_bits - 1) - 1; }
static unsigned sign_of(const struct format *f) { return BIT(f->exponent_bits + f->fraction_bits); }
static double power_of_two(int n) { return (union double_bits){.bits = (uint64_t)(n + DOUBLE_BIAS) << DOUBLE_FRACTION_BITS}.value; }

static double widen(const struct format *f, unsigned bits) {
	unsigned magnitude = bits & (sign_of(f) - 1);
	int exponent = magnitude >> f->fraction_bits ?: 1;
	double value = (magnitude - ((exponent - 1) << f->fraction_bits)) * power_of_two(exponent - bias_of(f) - f->fraction_bits);
	if (magnitude > f->finite) value = f->has_infinity && magnitude == f->finite + 1 ? INFINITY : NAN;
	return bits & sign_of(f) ? -value : value;
}

static unsigned narrow(const struct format *f, double value) {
	if (isnan(value)) return sign_of(f) - 1;
	unsigned sign = signbit(value) ? sign_of(f) : 0;
	int exponent = (int)((union double_bits){fabs(value)}.bits >> DOUBLE_FRACTION_BITS) - DOUBLE_BIAS + bias_of(f);
	if (exponent >= (int)BIT(f->exponent_bits)) return sign | f->overflow;
	if (exponent < 1) exponent = 1;
	unsigned magnitude = lrint(fabs(value) * power_of_two(f->fraction_bits + bias_of(f) - exponent)) + ((exponent - 1) << f->fraction_bits);
	return sign | (magnitude > f->finite ? f->overflow : magnitude);
}

#define SAME(x) (x)
#define WIDEN(x) widen(&formats[type], x)
#define NARROW(x) narrow(&formats[type], x)

#define FOLD_FLOATS(T, in, out) \
	do { \
		double scale = in((T)out(1.0 / ranks)); \
		for (size_t i = 0; i < count; i++) { \
			T sum = 0; \
			for (int rank = 0; rank < ranks; rank++) { \
				double a = in(sum), b = in(((const T *)inputs[rank])[i]); \
				if (scaling.scalars) scale = in(*(const T *)scaling.scalars[rank]); \
				if (op == AVERAGE && !scaling.late) b = in((T)out(b * scale)); \
				sum = out(!rank ? b : op == PRODUCT ? a * b : op == MAXIMUM ? fmax(a, b) : op == MINIMUM ? fmin(a, b) : a + b); \
			} \
			((T *)result)[i] = op == AVERAGE && scaling.late ? (T)out(in(sum) * scale) : sum; \
		} \
	} while (0)

#define FOLD_INTEGERS(T) \
	for (size_t i = 0; i < count; i++) { \
		T a = ((const T *)inputs[0])[i]; \
		for (int rank = 1; rank < ranks; rank++) { \
			T b = ((const T *)inputs[rank])[i]; \
			a = op == PRODUCT ? (T)((uint64_t)a * b) : op == MAXIMUM ? (a > b ? a : b) : op == MINIMUM ? (a < b ? a : b) : (T)((uint64_t)a + b); \
		} \
		((T *)result)[i] = op == AVERAGE ? a / (T)ranks : a; \
	}

void reduce(void *result, const void *const *inputs, int ranks, size_t count, int type, int op, struct scaling scaling) {
	switch (type) {
	case INT8: FOLD_INTEGERS(int8_t); break;
	case UINT8: FOLD_INTEGERS(uint8_t); break;
	case INT32: FOLD_INTEGERS(int32_t); break;
	case UINT32: FOLD_INTEGERS(uint32_t); break;
	case INT64: FOLD_INTEGERS(int64_t); break;
	case UINT64: FOLD_INTEGERS(uint64_t); break;
	case FLOAT32: FOLD_FLOATS(float, SAME, SAME); break;
	case FLOAT64: FOLD_FLOATS(double, SAME, SAME); break;
	case FLOAT16:
	case BFLOAT16: FOLD_FLOATS(uint16_t, WIDEN, NARROW); break;
	default: FOLD_FLOATS(uint8_t, WIDEN, NARROW);
	}
}
