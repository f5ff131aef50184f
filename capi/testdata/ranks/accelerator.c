// What PyTorch's backend does with an accelerator's tensors: the vendor's own memory and stream, in a job on the host.
#include "rank.h"

enum { FLOATS = 100000, BYTES = 4 * FLOATS };

static void *native;

static void queue_copy(uint64_t to, uint64_t from, int to_host) { gpu_copy(to, from, BYTES, to_host, native); }

static float *pinned_floats(halyard_device gpu) {
	halyard_buffer buffer;
	halyard_buffer_info info = {.size = sizeof info};
	OK(halyard_buffer_alloc(gpu, HALYARD_PINNED_MEMORY, BYTES, &buffer) || halyard_buffer_describe(buffer, &info));
	return (float *)info.host_address;
}

static void set(float *values, int round) {
	for (int i = 0; i < FLOATS; i++) values[i] = i + round + rank;
}

static void expect_sum(const float *values, int round) {
	for (int i = 0; i < FLOATS; i++) IS(ranks * (i + round) + ranks * (ranks - 1) / 2, values[i]);
}

static void reduce_on_host(halyard_comm among, int round) {
	static float values[FLOATS];
	set(values, round);
	OK(halyard_all_reduce(among, halyard_host_span(values, BYTES), halyard_host_span(values, BYTES), HALYARD_FLOAT32, HALYARD_SUM, 0, TIMEOUT_MS));
	expect_sum(values, round);
}

void accelerator(void) {
	join((halyard_job_options){.backend = "host"});
	const int mixed = getenv("MIXED") != NULL, last = ranks - 1;
	halyard_device own;
	halyard_comm among;
	char index[16];
	sprintf(index, "%d", on_gpu() ? rank : 0);
	if (on_gpu()) use_gpu(rank);
	OK(halyard_device_open(on_gpu() ? NULL : "host", index, &own) || halyard_comm_create(group, own, TIMEOUT_MS, &among));
	if (!on_gpu()) {
		for (int round = 0; round < 4; round++) reduce_on_host(among, round);
		OK(halyard_barrier(comm, 0, TIMEOUT_MS));
		BLAMES(last, HALYARD_ERROR_ABORTED, await_failure(among));
		OK(halyard_comm_close(among) || halyard_device_close(own));
		leave();
		return;
	}

	void *const context = current_context();
	uint64_t handle;
	halyard_stream stream;
	halyard_event done;
	float *before = pinned_floats(own), *after = pinned_floats(own);
	const uint64_t tensor = gpu_allocate(BYTES);
	native = gpu_stream();
	OK(halyard_stream_wrap(own, (uintptr_t)native, &stream) || halyard_stream_native(stream, &handle));
	IS((uintptr_t)native, handle);
	const halyard_span span = halyard_device_span((void *)tensor, BYTES);
	for (int round = 0; round < 3; round++) {
		set(before, round);
		queue_copy(tensor, (uintptr_t)before, 0);
		OK(halyard_all_reduce(among, span, span, HALYARD_FLOAT32, HALYARD_SUM, stream, TIMEOUT_MS));
		queue_copy((uintptr_t)after, tensor, 1);
		OK(halyard_event_create(own, &done) || halyard_stream_record(stream, done) || halyard_event_wait(done, TIMEOUT_MS) || halyard_event_close(done));
		expect_sum(after, round);
	}
	memset(after, 0, BYTES);
	queue_copy((uintptr_t)after, tensor, 1);
	while (halyard_stream_wait(stream, 0) == HALYARD_PENDING) continue;
	expect_sum(after, 2);
	if (mixed) reduce_on_host(among, 3);

	OK(halyard_barrier(comm, 0, TIMEOUT_MS));
	if (on_backend("cann") && !mixed) { // HCCL could not end the kernel
		if (rank != last) OK(halyard_comm_abort(among, last, "it is late"));
	} else if (rank != last) {
		OK(halyard_all_reduce(among, span, span, HALYARD_FLOAT32, HALYARD_SUM, stream, TIMEOUT_MS));
		OK(halyard_event_create(own, &done) || halyard_stream_record(stream, done));
		IS(HALYARD_PENDING, halyard_event_wait(done, 100));
		INTERRUPTED(halyard_event_wait(done, HALYARD_FOREVER));
		INTERRUPTED(halyard_stream_wait(stream, HALYARD_FOREVER));
		BLAMES(last, HALYARD_ERROR_TIMEOUT, halyard_comm_explain(among, "it is late"));
		OK(halyard_comm_check(among) || halyard_comm_abort(among, HALYARD_ANY_RANK, "timed out"));
		BLAMES(last, HALYARD_ERROR_ABORTED, halyard_comm_check(among));
		gpu_synchronize(native);
		BLAMES(last, HALYARD_ERROR_ABORTED, halyard_event_wait(done, TIMEOUT_MS));
		OK(halyard_event_close(done));
	}
	BLAMES(last, HALYARD_ERROR_ABORTED, await_failure(among));
	OK(halyard_comm_close(among) || halyard_stream_close(stream) || halyard_device_close(own));
	TRUE(context == current_context());

	// The caller's stream and memory are still its own.
	queue_copy(tensor, (uintptr_t)before, 0);
	gpu_synchronize(native);
	gpu_free(tensor);
	leave();
}
