// What the self-tests use.
#include <dlfcn.h>
#include <mcr/mc_runtime_api.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(expected, expression) \
	do { \
		long got = (long)(expression); \
		if (got == (long)(expected)) break; \
		printf("line %d: %s is %ld, not %ld\n", __LINE__, #expression, got, (long)(expected)); \
		exit(1); \
	} while (0)
#define OK(call) IS(0, call)

#define CASE(name) \
	if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0;

static inline void use(int device) {
	OK(mcInit(0));
	OK(mcSetDevice(device));
}

static inline char *report_of(const char *library, const char *topic) {
	return ((char *(*)(const char *))dlsym(dlopen(library, RTLD_NOW), "halyard_sim_report"))(topic);
}

static inline char *report(const char *topic) { return report_of("libmcruntime.so", topic); }

struct unique_id_bytes {
	char bytes[128];
};

static inline void *loaded(const char *library) {
	void *handle = dlopen(library, RTLD_NOW);
	if (!handle) puts(dlerror()), exit(1);
	return handle;
}

// BY_NAME calls a function of a library that the program is not linked to.
#define BY_NAME(library, name, ...) ((int (*)())dlsym(library, name))(__VA_ARGS__)

static inline int live(const char *kind) { return atoi(strstr(report("live"), kind) + strlen(kind)); }

static inline pid_t spawn(void) {
	pid_t child = fork();
	if (!child) prctl(PR_SET_PDEATHSIG, SIGKILL);
	return child;
}
