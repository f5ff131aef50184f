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
static inline int on_cuda(void) { return !strcmp(setting("HALYARD_BACKEND", ""), "cuda"); }

static inline void *gpu_symbol(const char *name) {
	void *symbol = dlsym(dlopen(getenv(on_cuda() ? "HALYARD_CUDA_LIBRARY" : "HALYARD_MACA_LIBRARY"), RTLD_NOW), name);
	TRUE(symbol);
	return symbol;
}

#define GPU(cuda, maca, parameters) ((int(*) parameters)gpu_symbol(on_cuda() ? #cuda : #maca))

static inline void *current_context(void) {
	void *context;
	OK(GPU(cuCtxGetCurrent, mcCtxGetCurrent, (void **))(&context));
	return context;
}

static inline void use_gpu(int device) {
	void *context;
	OK(GPU(cuInit, mcInit, (unsigned))(0));
	if (on_cuda()) {
		OK(((int (*)(void **, int))gpu_symbol("cuDevicePrimaryCtxRetain"))(&context, device));
		OK(((int (*)(void *))gpu_symbol("cuCtxSetCurrent"))(context));
	} else {
		OK(((int (*)(int))gpu_symbol("mcSetDevice"))(device));
	}
}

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
	uint64_t address;
	use_gpu(MEMORY_GPU);
	OK(GPU(cuMemAlloc_v2, mcMalloc, (uint64_t *, size_t))(&address, size));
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
	OK(GPU(cuMemFree_v2, mcFree, (uint64_t))(address));
	use_gpu(CURRENT_GPU);
}

static inline void copy(uint64_t to, uint64_t from, size_t size, int to_host) {
	if (!on_gpu()) {
		memcpy((void *)to, (void *)from, size);
		return;
	}
	check_context();
	use_gpu(MEMORY_GPU);
	if (on_cuda()) OK(((int (*)(uint64_t, uint64_t, size_t, void *))gpu_symbol("cuMemcpyAsync"))(to, from, size, NULL));
	else OK(((int (*)(uint64_t, uint64_t, size_t, int, void *))gpu_symbol("mcMemcpyAsync"))(to, from, size, to_host ? 2 : 1, NULL));
	OK(GPU(cuStreamSynchronize, mcStreamSynchronize, (void *))(NULL));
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
