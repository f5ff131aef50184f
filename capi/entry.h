// What the Go side calls in entry.c.
#include "halyard.h"

// The smallest page of any machine.
#define HY_PAGE 4096

void hy_set_error(const char *text, uint64_t length, int32_t rank);
int hy_is_interruptible(void);
// Runs this thread's check, unless that ran less than the interval ago.
int hy_is_interrupted(int64_t interval_ms);
void hy_log(void (*log)(void *, const char *), uintptr_t context, const char *line);
