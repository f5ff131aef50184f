// What a front needs to put a vendor's names on the core.
#ifndef HALYARD_SIM_EXPORT_H
#define HALYARD_SIM_EXPORT_H

#include "sim.h"

enum { NONE = -1 }; // in place of a number that a vendor does not have

#define TEXT(word) TEXT_EXPANDED(word)
#define TEXT_EXPANDED(word) #word

// EXPORT gives the function STEM_call its symbol. That is an indirect function because dlsym then
// returns what the resolver does, so a symbol can be absent at run time. The label keeps it apart
// from a prototype in the vendor's own header.
#define EXPORT(prefix, stem, present) \
	static __typeof__(stem##_call) *stem##_resolve(void) { return (present) ? stem##_call : NULL; } \
	EXPORTED __typeof__(stem##_call) stem##_export __asm__(TEXT(prefix) #stem) __attribute__((ifunc(#stem "_resolve")));

// GIVEN evaluates the call only if the arguments meet the condition.
#define GIVEN(condition, call) ((condition) ? (call) : violation(INVALID_VALUE, "requires %s", #condition))

#define ANSWER(out, value) GIVEN(out != NULL, (*(out) = (value), OK))

#endif
