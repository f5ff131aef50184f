// The PTX interpreter. It runs a kernel's threads one after another.
#include "ptx.h"

// After this many steps the lock is released, so that a kernel can wait for another stream.
enum { TURN = 1 << 16 };

union single {
	uint32_t bits;
	float value;
};

static float to_float(uint64_t bits) { return (union single){.bits = bits}.value; }
static uint64_t to_bits(float value) { return (union single){.value = value}.bits; }

static uint64_t extended(uint64_t value, struct type type) {
	if (type.size == 8) return value;
	return type.class == 's' ? (uint64_t)(int32_t)value : (uint32_t)value;
}

#define RELATION(a, b) ((a) < (b) ? LESS : (a) > (b) ? GREATER : (a) == (b) ? EQUAL : 0)

static unsigned relation(uint64_t a, uint64_t b, struct type type) {
	if (type.class == 'f') return RELATION(to_float(a), to_float(b));
	return type.class == 's' ? RELATION((int64_t)a, (int64_t)b) : RELATION(a, b);
}

static uint64_t compute(const struct instruction *in, const uint64_t *values) {
	uint64_t a = extended(values[1], in->source), b = extended(values[2], in->source), c = values[3];
	bool real = in->source.class == 'f';
	float x = to_float(a), y = to_float(b);
	switch (in->opcode) {
	case ADD: return real ? to_bits(x + y) : a + b;
	case SUB: return real ? to_bits(x - y) : a - b;
	case MUL: return real ? to_bits(x * y) : a * b;
	case MAD: return real ? to_bits(__builtin_fmaf(x, y, to_float(c))) : a * b + c;
	case SHL: return (uint32_t)b < 64 ? a << (uint32_t)b : 0;
	case SETP: return (relation(a, b, in->source) & in->relations) != 0;
	default: return a;
	}
}

static int check_access(const struct instruction *in, address_t address) {
	RULE(address % in->source.size == 0, MISALIGNED_ADDRESS, "%#llx is misaligned", address);
	if (in->opcode != MULTIMEM_ST) return OK;
	struct region *mapping = region_at(address, MAPPING);
	RULE(mapping && mapping->backing->shared->team_size, ILLEGAL_ADDRESS, "%#llx is not a multicast address", address);
	return OK;
}

static int run_thread(struct device *device, const struct kernel *kernel, uint64_t *registers, const char *arguments,
	unsigned *steps) {
	for (size_t next = 0; next < kernel->length;) {
		if (++*steps % TURN == 0) {
			back_off(&(unsigned){0});
			TRY(device->sticky);
		}
		const struct instruction *in = &kernel->code[next++];
		if (in->guard >= 0 && !registers[in->guard] != in->negated) continue;
		uint64_t values[COUNT(in->operands)], result = 0;
		for (size_t i = 0; i < COUNT(values); i++)
			values[i] = in->operands[i].constant + (in->operands[i].reg < 0 ? 0 : registers[in->operands[i].reg]);
		switch (in->opcode) {
		case RET: return OK;
		case BRA: next = values[0]; continue;
		case ST:
		case MULTIMEM_ST:
			TRY(check_access(in, values[0]));
			TRY(device_store(device, values[0], &values[1], in->source.size));
			continue;
		case LD:
			TRY(check_access(in, values[1]));
			TRY(device_load(device, &result, values[1], in->source.size));
			break;
		case LD_PARAM: memcpy(&result, arguments + values[1], in->source.size); break;
		default: result = compute(in, values);
		}
		registers[in->operands[0].reg] = extended(result, in->result);
	}
	return OK;
}

// count_up steps a three-dimensional index, and returns false when it wraps to zero.
static bool count_up(uint64_t *index, const uint64_t *limit) {
	for (int axis = 0; axis < 3; axis++) {
		if (++index[axis] < limit[axis]) return true;
		index[axis] = 0;
	}
	return false;
}

int ptx_run(struct device *device, const struct kernel *kernel, struct shape shape, const char *arguments) {
	uint64_t *registers = zeroed(kernel->register_count * sizeof *registers);
	for (int axis = 0; axis < 3; axis++) {
		registers[NTID + axis] = shape.block[axis];
		registers[NCTAID + axis] = shape.grid[axis];
	}
	unsigned steps = 0;
	int code;
	do code = run_thread(device, kernel, registers, arguments, &steps);
	while (!code && (count_up(registers + TID, registers + NTID) || count_up(registers + CTAID, registers + NCTAID)));
	free(registers);
	return code;
}
