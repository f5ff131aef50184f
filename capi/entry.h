// What the Go side calls in entry.c.
#include "halyard.h"

void hy_set_error(const char *text, uint64_t length);
void hy_log(void (*log)(void *, const char *), uintptr_t context, const char *line);
