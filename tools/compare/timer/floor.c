/* The least that an all-reduce between two cores can cost: both processes map all four
 * buffers, each sums half, and nothing is checked on the way. It needs AVX2.
 *
 * Usage: floor cached|streamed BYTES WARMUPS ITERATIONS, with BYTES a multiple of 128. */
#define _GNU_SOURCE
#include <immintrin.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LINE = 16, PERIOD = 1021 }; // in floats

static struct rank {
	_Alignas(128) atomic_long arrivals;
	_Alignas(128) float *input, *output;
} *ranks;
static int me, streamed;
static size_t count;

static void require(int holds, const char *what) {
	if (!holds) fprintf(stderr, "floor: %s\n", what), exit(1);
}

static void *map(size_t bytes) {
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	require(memory != MAP_FAILED, "out of memory");
	return memory;
}

static void meet(void) {
	static long meetings;
	atomic_store_explicit(&ranks[me].arrivals, ++meetings, memory_order_release);
	while (atomic_load_explicit(&ranks[!me].arrivals, memory_order_acquire) < meetings) {}
}

static inline void store_line(float *to, __m256 low, __m256 high, int past_cache) {
	if (past_cache) _mm256_stream_ps(to, low), _mm256_stream_ps(to + 8, high);
	else _mm256_store_ps(to, low), _mm256_store_ps(to + 8, high);
}

static inline void sum_half(int past_cache) {
	const float *own = ranks[me].input, *other = ranks[!me].input;
	float *near = ranks[me].output, *far = ranks[!me].output;
	for (size_t i = me * count / 2, end = i + count / 2; i < end; i += LINE) {
		__m256 low = _mm256_load_ps(own + i) + _mm256_load_ps(other + i);
		__m256 high = _mm256_load_ps(own + i + 8) + _mm256_load_ps(other + i + 8);
		store_line(near + i, low, high, past_cache);
		store_line(far + i, low, high, past_cache);
	}
}

static void repeat(long times) {
	while (times-- > 0) {
		meet();
		if (streamed) sum_half(1), _mm_sfence();
		else sum_half(0);
		meet();
	}
}

static double microseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
	require(argc == 5, "usage: floor cached|streamed BYTES WARMUPS ITERATIONS");
	streamed = !strcmp(argv[1], "streamed");
	count = atol(argv[2]) / sizeof(float);
	ranks = map(2 * sizeof *ranks);
	for (int r = 0; r < 2; r++) ranks[r].input = map(count * sizeof(float)), ranks[r].output = map(count * sizeof(float));
	pid_t child = fork();
	require(child >= 0, "cannot fork");
	if ((me = child == 0)) prctl(PR_SET_PDEATHSIG, SIGKILL);
	cpu_set_t core;
	CPU_ZERO(&core);
	CPU_SET(me, &core);
	require(sched_setaffinity(0, sizeof core, &core) == 0, "needs cores 0 and 1");

	for (size_t i = 0; i < count; i++) ranks[me].input[i] = (me + 1) * (i % PERIOD + 1);
	repeat(atol(argv[3]));
	double start = microseconds();
	repeat(atol(argv[4]));
	double each = (microseconds() - start) / atol(argv[4]);
	for (size_t i = 0; i < count; i++) require(ranks[me].output[i] == 3 * (i % PERIOD + 1), "wrong data");
	if (me) return 0;
	int status;
	require(waitpid(child, &status, 0) == child && status == 0, "the other process failed");
	printf("{\"rows\":[{\"time_us\":%.6f}]}\n", each);
}
