// What a vendor's layer needs to put its names on the core.
#ifndef HALYARD_SIM_EXPORT_H
#define HALYARD_SIM_EXPORT_H

#include "sim.h"

// API exports a driver call, from driver version `since` on. It is an indirect function
// because dlsym then returns what the resolver does, so a symbol can be absent at run time.
// The including file defines result_t.
#define API(name, since, needs, parameters, body) \
	static result_t name##_call parameters { \
		int code = call_begin(#name, needs); \
		return (result_t)call_end(code ? code : (body), needs); \
	} \
	static __typeof__(name##_call) *name##_resolve(void) { return symbol_present(#name, since) ? name##_call : NULL; } \
	EXPORTED result_t name parameters __attribute__((ifunc(#name "_resolve")));

// GIVEN evaluates the call only if the arguments meet the condition.
#define GIVEN(condition, call) ((condition) ? (call) : violation(INVALID_VALUE, "requires %s", #condition))

#define ANSWER(out, value) GIVEN(out != NULL, (*(out) = (value), OK))

#endif
