/* Times an MPI collective (float32, sum, out of place) the way halyard bench times its
 * own: warm up, barrier, one timed loop, then a verified call on fresh data.
 *
 * Usage: collective OP BYTES WARMUPS ITERATIONS [--rewrite]
 * BYTES is the size of the larger buffer. Prints the ranks' mean time for a call, as
 * the part of halyard bench's JSON that holds it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 4096, PERIOD = 1021 };
enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, ALL_TO_ALL, OPS };
static const char *const names[OPS] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall"};

static int op, rank, ranks, count, block, rewrite;
static float *input, *output;

static void fail(const char *why) {
	fprintf(stderr, "rank %d: %s\n", rank, why);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static float *allocate(void) {
	void *memory = NULL;
	if (posix_memalign(&memory, PAGE, count * sizeof(float)) != 0)
		fail("out of memory");
	return memory;
}

static float value(int of_rank, int i, int shift) { return (of_rank + 1) * (i % PERIOD + shift); }

static void load(int shift) {
	for (int i = 0; i < count; i++) {
		input[i] = value(rank, i, shift);
		output[i] = -1;
	}
}

// MPI's broadcast has one buffer, so its root is spared the copy that ours makes.
static float *result(void) { return op == BROADCAST && rank == 0 ? input : output; }

static void call(void) {
	MPI_Comm all = MPI_COMM_WORLD;
	switch (op) {
	case ALL_REDUCE: MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, all); break;
	case ALL_GATHER: MPI_Allgather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, all); break;
	case REDUCE_SCATTER: MPI_Reduce_scatter_block(input, output, block, MPI_FLOAT, MPI_SUM, all); break;
	case BROADCAST: MPI_Bcast(result(), count, MPI_FLOAT, 0, all); break;
	case ALL_TO_ALL: MPI_Alltoall(input, block, MPI_FLOAT, output, block, MPI_FLOAT, all); break;
	}
}

static float expected(int i, int shift) {
	int all_ranks = ranks * (ranks + 1) / 2 - 1; // whose value is the sum of all
	switch (op) {
	case ALL_REDUCE: return value(all_ranks, i, shift);
	case ALL_GATHER: return value(i / block, i % block, shift);
	case REDUCE_SCATTER: return value(all_ranks, rank * block + i, shift);
	case BROADCAST: return value(0, i, shift);
	default: return value(i / block, rank * block + i % block, shift);
	}
}

static void repeat(long times) {
	while (times-- > 0) {
		if (rewrite) memset(input, 0, count * sizeof(float));
		call();
	}
}

static void verify(int shift) {
	load(shift);
	call();
	for (int i = 0; i < (op == REDUCE_SCATTER ? block : count); i++)
		if (result()[i] != expected(i, shift))
			fail("wrong data");
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	while (argc > 1 && op < OPS && strcmp(argv[1], names[op])) op++;
	rewrite = argc == 6 && !strcmp(argv[5], "--rewrite");
	if (argc != 5 + rewrite || op == OPS)
		fail("usage: collective OP BYTES WARMUPS ITERATIONS [--rewrite]");
	count = atol(argv[2]) / sizeof(float);
	block = count / ranks;
	long warmups = atol(argv[3]), iterations = atol(argv[4]);
	input = allocate();
	output = allocate();

	load(1);
	repeat(warmups);
	MPI_Barrier(MPI_COMM_WORLD);
	double start = MPI_Wtime();
	repeat(iterations);
	double elapsed = MPI_Wtime() - start, total = 0;
	verify(2);

	MPI_Reduce(&elapsed, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("{\"rows\":[{\"time_us\":%.6f}]}\n", total / ranks / iterations * 1e6);
	free(input);
	free(output);
	return MPI_Finalize();
}
