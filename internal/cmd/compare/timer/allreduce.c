/* Times MPI_Allreduce (float32 sum, out of place) the way halyard bench times its
 * own: warm up, barrier, one timed loop, then a verified call on fresh data.
 *
 * Usage: allreduce BYTES WARMUPS ITERATIONS
 * Prints the ranks' mean time for a call, as the part of halyard bench's JSON that holds it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGE = 4096, PERIOD = 1021 };

static int rank, ranks, count;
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

static void load(int shift) {
	for (int i = 0; i < count; i++) {
		input[i] = (rank + 1) * (i % PERIOD + shift);
		output[i] = -1;
	}
}

static void repeat(long times) {
	while (times-- > 0)
		MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void verify(int shift) {
	load(shift);
	repeat(1);
	for (int i = 0; i < count; i++)
		if (output[i] != ranks * (ranks + 1) / 2 * (i % PERIOD + shift))
			fail("wrong data");
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 4)
		fail("usage: allreduce BYTES WARMUPS ITERATIONS");
	count = atol(argv[1]) / sizeof(float);
	long warmups = atol(argv[2]), iterations = atol(argv[3]);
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
