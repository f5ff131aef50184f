//go:build !purego

#include "textflag.h"

// V0-V3 accumulate and V4-V7 hold the next source. The constants follow.
#define NAN      16
#define DIVISOR  17
#define BELOW_HALF V18
#define ONES       V19

// Go's assembler lacks most of these instructions, so they are given by their encodings.
#define ADD_    0x4e208400
#define MUL_    0x4e209c00
#define SMAX_   0x4e206400
#define SMIN_   0x4e206c00
#define UMAX_   0x6e206400
#define UMIN_   0x6e206c00
#define CMGT_   0x4e203400
#define CMHI_   0x6e203400
#define BIT_    0x6ea01c00
#define BIF_    0x6ee01c00
#define FADD_   0x4e20d400
#define FSUB_   0x4ea0d400
#define FMUL_   0x6e20dc00
#define FDIV_   0x6e20fc00
#define FMAX_   0x4e20f400
#define FMIN_   0x4ea0f400
#define FCMEQ_  0x4e20e400
#define FCVTL_  0x0e217800
#define FCVTN_  0x0e216800
#define SHLL_   0x2e613800
#define ADDHN_  0x0e604000

// These are added to an encoding. UPPER picks the upper half of a narrow register.
#define I8    0
#define I32   0x00800000
#define I64   0x00c00000
#define F32   0
#define F64   0x00400000
#define UPPER 0x40000000

#define OP(code, d, n, m) WORD $((code) | (m)<<16 | (n)<<5 | (d))

#define FOLD(code)   OP(code, 0, 0, 4); OP(code, 1, 1, 5); OP(code, 2, 2, 6); OP(code, 3, 3, 7)
#define DIVIDE(size) OP(FDIV_|size, 0, 0, DIVISOR); OP(FDIV_|size, 1, 1, DIVISOR); OP(FDIV_|size, 2, 2, DIVISOR); OP(FDIV_|size, 3, 3, DIVISOR)

// AVERAGE leaves the loop unless all sums are finite, which is when their total less itself is 0.
#define AVERAGE(size) \
	OP(FADD_|size, 20, 0, 1); OP(FADD_|size, 21, 2, 3); OP(FADD_|size, 20, 20, 21); OP(FSUB_|size, 20, 20, 20); \
	VMOV V20.D[0], R6; VMOV V20.D[1], R7; ORR R7, R6; CBNZ R6, done; \
	DIVIDE(size)

// 64-bit integers have no minimum or maximum, only a comparison and a selection.
#define PICK1(compare, insert, r) OP(compare|I64, 20, r, r+4); OP(insert, r, r+4, 20)
#define PICK(compare, insert) PICK1(compare, insert, 0); PICK1(compare, insert, 1); PICK1(compare, insert, 2); PICK1(compare, insert, 3)

#define QUIET1(size, r) OP(FCMEQ_|size, 20, r, r); OP(BIF_, r, NAN, 20)
#define QUIET(size) QUIET1(size, 0); QUIET1(size, 1); QUIET1(size, 2); QUIET1(size, 3)

#define WIDEN(code, r) VLD1 (R8), [V20.B16, V21.B16]; OP(code, r, 20, 0); OP(code|UPPER, r+1, 20, 0); OP(code, r+2, 21, 0); OP(code|UPPER, r+3, 21, 0)

#define TO_HALF OP(FCVTN_, 20, 0, 0); OP(FCVTN_|UPPER, 20, 1, 0); OP(FCVTN_, 21, 2, 0); OP(FCVTN_|UPPER, 21, 3, 0)

// Adding just under a half, and the lowest bit that stays, rounds to nearest even.
#define BIAS(v) VUSHR $16, v.S4, V22.S4; VAND ONES.B16, V22.B16, V22.B16; VADD BELOW_HALF.S4, V22.S4, V22.S4
#define TO_BRAIN \
	BIAS(V0); OP(ADDHN_, 20, 0, 22); BIAS(V1); OP(ADDHN_|UPPER, 20, 1, 22); \
	BIAS(V2); OP(ADDHN_, 21, 2, 22); BIAS(V3); OP(ADDHN_|UPPER, 21, 3, 22)

// R0 and R1 are the destinations and their number, R2 and R3 the sources, and R4 and R5
// the offset and its end. Each step of first, next and store works on the address in R8.
// R9 points to where the offset is left.
#define LOOP(name, stride, first, next, finish, store) \
TEXT name<>(SB), NOSPLIT|NOFRAME, $0-0; \
round: \
	MOVD (R2), R8; ADD R4, R8; first; \
	MOVD $1, R6; \
sources: \
	CMP R3, R6; BEQ folded; \
	MOVD (R2)(R6<<3), R8; ADD R4, R8; next; \
	ADD $1, R6; B sources; \
folded: \
	finish; \
	MOVD $0, R6; \
destinations: \
	MOVD (R0)(R6<<3), R8; ADD R4, R8; store; \
	ADD $1, R6; CMP R1, R6; BNE destinations; \
	ADD $stride, R4; CMP R5, R4; BNE round; \
done: \
	MOVD R4, (R9); \
	RET

#define LOAD_FIRST   VLD1 (R8), [V0.B16, V1.B16, V2.B16, V3.B16]
#define LOAD_NEXT    VLD1 (R8), [V4.B16, V5.B16, V6.B16, V7.B16]
#define STORE_WIDE   VST1 [V0.B16, V1.B16, V2.B16, V3.B16], (R8)
#define STORE_NARROW VST1 [V20.B16, V21.B16], (R8)

#define WIDE(name, fold, finish) LOOP(name, 64, LOAD_FIRST, LOAD_NEXT; fold, finish, STORE_WIDE)
#define NARROW(name, widen, fold, finish) LOOP(name, 32, WIDEN(widen, 0), WIDEN(widen, 4); fold, finish, STORE_NARROW)

// ENTRY enters a loop in the table, by the numbers of its type and operator.
#define ENTRY(t, op, name) DATA loops<>+(((t)*5+(op))*8)(SB)/8, $name<>(SB)

#define INTEGER(t, op, name, fold) WIDE(name, fold, NOP); ENTRY(t, op, name)
#define FLOAT(t, op, name, code, size, finish) WIDE(name, FOLD(code|size), finish); ENTRY(t, op, name)
#define HALF(op, name, code, finish)  NARROW(name, FCVTL_, FOLD(code), finish; TO_HALF); ENTRY(6, op, name)
#define BRAIN(op, name, code, finish) NARROW(name, SHLL_, FOLD(code), finish; TO_BRAIN); ENTRY(9, op, name)

INTEGER(0, 0, sum8, FOLD(ADD_|I8))
INTEGER(0, 1, prod8, FOLD(MUL_|I8))
INTEGER(0, 2, maxInt8, FOLD(SMAX_|I8))
INTEGER(0, 3, minInt8, FOLD(SMIN_|I8))
ENTRY(1, 0, sum8)
ENTRY(1, 1, prod8)
INTEGER(1, 2, maxUint8, FOLD(UMAX_|I8))
INTEGER(1, 3, minUint8, FOLD(UMIN_|I8))

INTEGER(2, 0, sum32, FOLD(ADD_|I32))
INTEGER(2, 1, prod32, FOLD(MUL_|I32))
INTEGER(2, 2, maxInt32, FOLD(SMAX_|I32))
INTEGER(2, 3, minInt32, FOLD(SMIN_|I32))
ENTRY(3, 0, sum32)
ENTRY(3, 1, prod32)
INTEGER(3, 2, maxUint32, FOLD(UMAX_|I32))
INTEGER(3, 3, minUint32, FOLD(UMIN_|I32))

INTEGER(4, 0, sum64, FOLD(ADD_|I64))
INTEGER(4, 2, maxInt64, PICK(CMGT_, BIF_))
INTEGER(4, 3, minInt64, PICK(CMGT_, BIT_))
ENTRY(5, 0, sum64)
INTEGER(5, 2, maxUint64, PICK(CMHI_, BIF_))
INTEGER(5, 3, minUint64, PICK(CMHI_, BIT_))

HALF(0, sumFloat16, FADD_, QUIET(F32))
HALF(1, prodFloat16, FMUL_, QUIET(F32))
HALF(2, maxFloat16, FMAX_, QUIET(F32))
HALF(3, minFloat16, FMIN_, QUIET(F32))
HALF(4, avgFloat16, FADD_, AVERAGE(F32))

FLOAT(7, 0, sumFloat32, FADD_, F32, QUIET(F32))
FLOAT(7, 1, prodFloat32, FMUL_, F32, QUIET(F32))
FLOAT(7, 2, maxFloat32, FMAX_, F32, QUIET(F32))
FLOAT(7, 3, minFloat32, FMIN_, F32, QUIET(F32))
FLOAT(7, 4, avgFloat32, FADD_, F32, AVERAGE(F32))

FLOAT(8, 0, sumFloat64, FADD_, F64, QUIET(F64))
FLOAT(8, 1, prodFloat64, FMUL_, F64, QUIET(F64))
FLOAT(8, 2, maxFloat64, FMAX_, F64, QUIET(F64))
FLOAT(8, 3, minFloat64, FMIN_, F64, QUIET(F64))
FLOAT(8, 4, avgFloat64, FADD_, F64, AVERAGE(F64))

BRAIN(0, sumBFloat16, FADD_, QUIET(F32))
BRAIN(1, prodBFloat16, FMUL_, QUIET(F32))
BRAIN(2, maxBFloat16, FMAX_, QUIET(F32))
BRAIN(3, minBFloat16, FMIN_, QUIET(F32))
BRAIN(4, avgBFloat16, FADD_, AVERAGE(F32))

GLOBL loops<>(SB), RODATA|NOPTR, $(10*5*8)

// func neonReduce(dsts, srcs []unsafe.Pointer, at *int, end, loop int, nan, divisor uint64)
TEXT ·neonReduce(SB), NOSPLIT|NOFRAME, $0-88
	MOVD dsts_base+0(FP), R0
	MOVD dsts_len+8(FP), R1
	MOVD srcs_base+24(FP), R2
	MOVD srcs_len+32(FP), R3
	MOVD at+48(FP), R9
	MOVD (R9), R4
	MOVD end+56(FP), R5
	MOVD nan+72(FP), R6
	VDUP R6, V16.D2
	MOVD divisor+80(FP), R6
	VDUP R6, V17.D2
	MOVD $0x7fff, R6
	VDUP R6, BELOW_HALF.S4
	MOVD $1, R6
	VDUP R6, ONES.S4
	MOVD loop+64(FP), R6
	MOVD $loops<>(SB), R7
	MOVD (R7)(R6<<3), R7
	B    (R7)
