// The record of calls, and the failures planned among them.
#include "sim.h"

// A fault fires once: the call with this number, counted from 1, or else this symbol.
struct fault {
	size_t number;
	char symbol[64];
	int code;
	bool spent;
};

static struct fault *faults;
static size_t fault_count;
static const char **fired, **calls;
static size_t fired_count, call_count, call_capacity;
static bool recording;

// faults_plan replaces the plan with "NUMBER[=CODE],SYMBOL[=CODE],..." and counts afresh.
void faults_plan(const char *list, bool record) {
	fault_count = fired_count = call_count = 0;
	recording = record;
	for (const char *entry = list; *entry; entry = list_next(entry)) {
		struct fault fault = {.number = strtoull(entry, NULL, 10), .code = UNKNOWN};
		sscanf(entry, "%63[^,=]=%d", fault.symbol, &fault.code);
		faults = resized(faults, (fault_count + 1) * sizeof *faults);
		faults[fault_count++] = fault;
	}
	fired = resized(fired, (fault_count + 1) * sizeof *fired);
}

static void count_call(const char *symbol) {
	if (recording) {
		if (call_count >= call_capacity) calls = resized(calls, (call_capacity = 2 * call_count + 64) * sizeof *calls);
		calls[call_count] = symbol;
	}
	call_count++;
}

int fault_for(const char *symbol, bool counted) {
	if (counted) count_call(symbol);
	for (struct fault *fault = faults; fault != faults + fault_count; fault++) {
		bool due = fault->number ? counted && fault->number == call_count : !strcmp(fault->symbol, symbol);
		if (due && !fault->spent) {
			fault->spent = true;
			fired[fired_count++] = symbol;
			return fault->code;
		}
	}
	return list_code(settings.refuse, symbol, NOT_SUPPORTED);
}

void calls_report(FILE *out) {
	for (size_t i = 0; recording && i < call_count; i++) fprintf(out, "%s\n", calls[i]);
}

void fired_report(FILE *out) {
	for (size_t i = 0; i < fired_count; i++) fprintf(out, "%s\n", fired[i]);
}
