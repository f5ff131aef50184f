// Each rank sums a vector with all the others, on its GPU or else on the CPU.
//
//	cc -o allreduce allreduce.c $(pkg-config --cflags --libs halyard)
//	halyard run -n 4 ./allreduce
#include <halyard.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1024, TIMEOUT_MS = 60000 };

static void check(halyard_status status) {
	if (status == HALYARD_OK) return;
	fprintf(stderr, "%s: %s\n", halyard_status_name(status), halyard_last_error());
	exit(1);
}

int main(void) {
	halyard_job job;
	halyard_job_info mine = {.size = sizeof mine};
	halyard_comm_info place = {.size = sizeof place};
	check(halyard_job_join(NULL, TIMEOUT_MS, &job));
	check(halyard_job_describe(job, &mine));
	check(halyard_comm_describe(mine.comm, &place));

	float values[COUNT];
	for (int i = 0; i < COUNT; i++) values[i] = place.rank + 1;
	halyard_span on_host = halyard_host_span(values, sizeof values), on_device = {.length = sizeof values};
	check(halyard_buffer_alloc(mine.device, HALYARD_DEVICE_MEMORY, sizeof values, &on_device.buffer));

	// With stream 0, each call returns when it is done.
	check(halyard_copy(mine.device, on_device, on_host, 0));
	check(halyard_all_reduce(mine.comm, on_device, on_device, HALYARD_FLOAT32, HALYARD_SUM, 0, TIMEOUT_MS));
	check(halyard_copy(mine.device, on_host, on_device, 0));
	printf("rank %u of %u on %s: the sum is %g\n", place.rank, place.ranks, place.library, values[COUNT - 1]);

	check(halyard_buffer_close(on_device.buffer));
	check(halyard_job_close(job));
	return 0;
}
