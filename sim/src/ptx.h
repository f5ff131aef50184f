// Kernels, between the PTX parser and the interpreter.
#ifndef HALYARD_SIM_PTX_H
#define HALYARD_SIM_PTX_H

#include "sim.h"

enum { MAX_PARAMETERS = 128, MAX_WORD = 256 };

// A thread's first registers are x, y and z of each of these, in this order.
enum { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, SPECIAL_REGISTERS = 12 };

enum opcode { MOV, CVT, ADD, SUB, MUL, MAD, SHL, SETP, BRA, LD_PARAM, LD, ST, MULTIMEM_ST, RET };
enum relation { LESS = 1, EQUAL = 2, GREATER = 4 };

struct type {
	char class; // u, s, b or f
	unsigned size;
};

// An operand's value is that of its register, if it has one, plus the constant.
struct operand {
	int reg; // -1 for none
	uint64_t constant;
};

struct instruction {
	enum opcode opcode;
	struct type result, source;
	unsigned relations; // those for which SETP gives true
	int guard;          // a register, or -1
	bool negated;
	struct operand operands[4];
};

struct kernel {
	struct kernel *next;
	char name[MAX_WORD];
	struct {
		size_t offset, size;
	} parameters[MAX_PARAMETERS];
	size_t parameter_count, parameter_bytes, register_count, length;
	struct instruction *code;
	bool launched;
};

// ptx_parse explains a refusal on standard error.
int ptx_parse(struct kernel **kernels, const char *text);
void ptx_free(struct kernel *kernels);
int ptx_run(struct device *device, const struct kernel *kernel, struct shape shape, const char *arguments); // releases the lock

#endif
