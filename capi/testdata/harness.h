// What the C test and the NIXL plugin's test share: checks, a second process, and memory
// that Halyard did not allocate. It is both C and C++.
#pragma once

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef EXPLANATION
#define EXPLANATION ""
#endif

#define IS(expected, expression) \
	do { \
		long long got = (long long)(expression), wanted = (long long)(expected); \
		if (got == wanted) break; \
		fprintf(stderr, "%s:%d: %s is %lld, not %s (%lld). %s\n", __FILE__, __LINE__, #expression, got, #expected, wanted, EXPLANATION); \
		_exit(1); \
	} while (0)
#define OK(call) IS(0, call)
#define TRUE(condition) IS(1, !!(condition))

#define CASE(name) \
	if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0;

static inline const char *setting(const char *variable, const char *otherwise) {
	const char *value = getenv(variable);
	return value && *value ? value : otherwise;
}

static inline int open_files(void) {
	DIR *listing = opendir("/proc/self/fd");
	int count = 0;
	while (readdir(listing)) count++;
	closedir(listing);
	return count;
}

// ---- The owner: this program again, behind OWNER_WRAPPER, taking orders on its input. ----

typedef struct {
	pid_t pid;
	FILE *to, *from;
} process;

static inline process start_owner(void) {
	char self[4096] = "";
	int down[2], up[2];
	TRUE(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
	OK(pipe2(down, O_CLOEXEC) || pipe2(up, O_CLOEXEC));
	process started = {fork(), fdopen(down[1], "w"), fdopen(up[0], "r")};
	if (!started.pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(down[0], 0), dup2(up[1], 1);
		execl("/bin/sh", "sh", "-c", "exec $OWNER_WRAPPER \"$0\" owner", self, (char *)NULL);
		_exit(127);
	}
	close(down[0]), close(up[1]);
	return started;
}

static inline void put_number(FILE *to, uint64_t number) { TRUE(fwrite(&number, sizeof number, 1, to) && !fflush(to)); }

static inline uint64_t get_number(FILE *from) {
	uint64_t number;
	IS(1, fread(&number, sizeof number, 1, from));
	return number;
}

static inline void put_bytes(FILE *to, const void *data, uint64_t length) {
	put_number(to, length);
	TRUE(fwrite(data, 1, length, to) == length && !fflush(to));
}

// get_bytes returns a buffer to free.
static inline char *get_bytes(FILE *from, uint64_t *length) {
	char *data = (char *)malloc((*length = get_number(from)) + 1);
	IS(*length, fread(data, 1, *length, from));
	return data;
}

// ask gives an order, and returns the first of the answer.
static inline uint64_t ask(process *owner, uint64_t order, uint64_t argument) {
	put_number(owner->to, order), put_number(owner->to, argument);
	return get_number(owner->from);
}

static inline int next_order(uint64_t *order, uint64_t *argument) {
	if (!fread(order, sizeof *order, 1, stdin)) return 0;
	*argument = get_number(stdin);
	return 1;
}

static inline int status_of(pid_t pid, int options) {
	int status;
	IS(pid, waitpid(pid, &status, options));
	return status;
}

// While the owner is suspended, a transfer with a notification is certain to stay in flight.
static inline void suspend(process *owner) { TRUE(!kill(owner->pid, SIGSTOP) && WIFSTOPPED(status_of(owner->pid, WUNTRACED))); }
static inline void resume(process *owner) { OK(kill(owner->pid, SIGCONT)); }

static inline void dismiss(process *owner) {
	fclose(owner->to);
	OK(status_of(owner->pid, 0));
	fclose(owner->from);
}

static inline void slay(process *owner) {
	TRUE(!kill(owner->pid, SIGKILL) && WIFSIGNALED(status_of(owner->pid, 0)));
	fclose(owner->to), fclose(owner->from);
}

// ---- Memory: from malloc, or from the simulator that HALYARD_BACKEND names. ----

// The memory is on one GPU while another is current, which must stay so.
enum { MEMORY_GPU = 3, CURRENT_GPU = 5 };

static inline int on_gpu(void) { return *setting("HALYARD_BACKEND", "") != 0; }
static inline int on_backend(const char *name) { return !strcmp(setting("HALYARD_BACKEND", ""), name); }

enum { DRIVER_API, RUNTIME_API, ACL };

typedef struct {
	const char *backend, *variable, *prefix;
	int dialect;
} vendor;

static inline const vendor *gpu_vendor(void) {
	static const vendor all[] = {
		{"cuda", "HALYARD_CUDA_LIBRARY", "cu", DRIVER_API}, {"musa", "HALYARD_MUSA_LIBRARY", "mu", DRIVER_API},
		{"maca", "HALYARD_MACA_LIBRARY", "mc", RUNTIME_API}, {"hip", "HALYARD_HIP_LIBRARY", "hip", RUNTIME_API},
		{"cann", "HALYARD_CANN_LIBRARY", "acl", ACL},
	};
	size_t i = 0;
	while (!on_backend(all[i].backend)) TRUE(++i < sizeof all / sizeof *all);
	return &all[i];
}

static inline void *gpu_symbol(const char *name) {
	void *symbol = dlsym(dlopen(getenv(gpu_vendor()->variable), RTLD_NOW), name);
	TRUE(symbol);
	return symbol;
}

static inline void *gpu_call(const char *stem) {
	char name[64];
	snprintf(name, sizeof name, "%s%s", gpu_vendor()->prefix, stem);
	return gpu_symbol(name);
}

static inline int speaks(int dialect) { return on_gpu() && gpu_vendor()->dialect == dialect; }

#define CALL(stem, parameters) ((int(*) parameters)gpu_call(#stem))
#define GPU(driver, runtime, acl, parameters) ((int(*) parameters)gpu_call(speaks(DRIVER_API) ? #driver : speaks(ACL) ? #acl : #runtime))

static inline void *current_context(void) {
	void *context;
	OK(GPU(CtxGetCurrent, CtxGetCurrent, rtGetCurrentContext, (void **))(&context));
	return context;
}

static inline void use_gpu(int device) {
	enum { ACL_IS_INITIALIZED = 100002 };
	void *context;
	const int status = speaks(ACL) ? CALL(Init, (const char *))(NULL) : CALL(Init, (unsigned))(0);
	TRUE(!status || status == ACL_IS_INITIALIZED);
	if (speaks(DRIVER_API)) OK(CALL(DevicePrimaryCtxRetain, (void **, int))(&context, device) || CALL(CtxSetCurrent, (void *))(context));
	else OK(GPU(, SetDevice, rtSetDevice, (int))(device));
}

static inline uint64_t gpu_allocate(size_t size) {
	uint64_t address;
	if (speaks(ACL)) OK(CALL(rtMalloc, (uint64_t *, size_t, int))(&address, size, 0));
	else OK(GPU(MemAlloc_v2, Malloc, , (uint64_t *, size_t))(&address, size));
	return address;
}

static inline void gpu_free(uint64_t address) { OK(GPU(MemFree_v2, Free, rtFree, (uint64_t))(address)); }

static inline void *gpu_stream(void) {
	void *stream;
	if (speaks(ACL)) OK(CALL(rtCreateStream, (void **))(&stream));
	else OK(GPU(StreamCreate, StreamCreateWithFlags, , (void **, unsigned))(&stream, 1));
	return stream;
}

static inline void gpu_copy(uint64_t to, uint64_t from, size_t size, int to_host, void *stream) {
	const int kind = to_host ? 2 : 1;
	if (speaks(DRIVER_API)) OK(CALL(MemcpyAsync, (uint64_t, uint64_t, size_t, void *))(to, from, size, stream));
	else if (speaks(ACL)) OK(CALL(rtMemcpyAsync, (uint64_t, size_t, uint64_t, size_t, int, void *))(to, size, from, size, kind, stream));
	else OK(CALL(MemcpyAsync, (uint64_t, uint64_t, size_t, int, void *))(to, from, size, kind, stream));
}

static inline void gpu_synchronize(void *stream) { OK(GPU(StreamSynchronize, StreamSynchronize, rtSynchronizeStream, (void *))(stream)); }

static inline void check_context(void) {
	if (!on_gpu()) return;
	void *found = current_context();
	use_gpu(CURRENT_GPU);
	TRUE(found == current_context());
}

static inline void check_gpu_rules(void) {
	check_context();
	if (on_gpu()) OK(strlen(((char *(*)(const char *))gpu_symbol("halyard_sim_report"))("violations")));
}

static inline uint64_t allocate(size_t size) {
	if (!on_gpu()) return (uintptr_t)calloc(1, size);
	use_gpu(MEMORY_GPU);
	const uint64_t address = gpu_allocate(size);
	use_gpu(CURRENT_GPU);
	return address;
}

static inline void discard(uint64_t address) {
	if (!on_gpu()) {
		free((void *)address);
		return;
	}
	check_context();
	use_gpu(MEMORY_GPU);
	gpu_free(address);
	use_gpu(CURRENT_GPU);
}

static inline void copy(uint64_t to, uint64_t from, size_t size, int to_host) {
	if (!on_gpu()) {
		memcpy((void *)to, (void *)from, size);
		return;
	}
	check_context();
	use_gpu(MEMORY_GPU);
	gpu_copy(to, from, size, to_host, NULL);
	gpu_synchronize(NULL);
	use_gpu(CURRENT_GPU);
}

// ---- Pages: a transfer pairs local page i with remote page scatter(i), so that none merge. ----

static inline uint64_t scatter(uint64_t page, uint64_t pages) { return (page * 7919 + 1) % pages; }

typedef struct {
	uint64_t address, pages, page_size;
	int remote; // it lies in the scattered order
} pool;

// paint writes the pattern of a seed, or counts the words that differ from it.
static inline uint64_t paint(const pool *p, uint64_t seed, int only_compare) {
	const uint64_t words = p->page_size / 8, size = p->pages * p->page_size;
	uint64_t *image = (uint64_t *)malloc(size), wrong = 0;
	if (only_compare) copy((uintptr_t)image, p->address, size, 1);
	for (uint64_t page = 0; page < p->pages; page++) {
		uint64_t *at = image + (p->remote ? scatter(page, p->pages) : page) * words;
		for (uint64_t i = 0; i < words; i++) {
			const uint64_t word = (seed << 40 | (page * words + i)) * 0x9e3779b97f4a7c15;
			if (only_compare) wrong += at[i] != word;
			else at[i] = word;
		}
	}
	if (!only_compare) copy(p->address, (uintptr_t)image, size, 0);
	free(image);
	return wrong;
}

static inline void fill(const pool *p, uint64_t seed) { paint(p, seed, 0); }
static inline uint64_t wrong_words(const pool *p, uint64_t seed) { return paint(p, seed, 1); }
