//go:build cgo

package bundle

/*
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>

// People read a stranger's bundle under ulimit -v. Go reserves 0.7 GiB of that, and glibc would
// take the rest for each thread's arena and stack, before any Go code runs.
__attribute__((constructor)) static void spare_address_space(void) {
#ifdef __GLIBC__
	struct rlimit limit;
	pthread_attr_t attributes;
	if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur > (rlim_t)4 << 30) return;
	mallopt(M_ARENA_MAX, 1);
	if (pthread_attr_init(&attributes)) return;
	if (!pthread_attr_setstacksize(&attributes, 1 << 20)) pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
#endif
}
*/
import "C"
