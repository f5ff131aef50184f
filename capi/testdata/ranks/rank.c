#include "rank.h"

halyard_job job;
halyard_group group;
halyard_device device;
halyard_comm comm;
int rank, ranks;

static halyard_buffer buffers[256];
static int buffers_made;
static halyard_comm spare;

void join(halyard_job_options options) {
	options.size = sizeof options;
	if (!on_gpu()) options.backend = "host";
	OK(halyard_job_join(&options, TIMEOUT_MS, &job));
	describe();
}

void describe(void) {
	halyard_job_info info = {.size = sizeof info};
	halyard_group_info place = {.size = sizeof place};
	OK(halyard_job_describe(job, &info) || halyard_group_describe(info.group, &place));
	group = info.group, device = info.device, comm = info.comm;
	rank = place.rank, ranks = place.ranks;
}

void leave(void) {
	OK(setenv("HCCL_EXEC_TIMEOUT", "0.01", 1)); // the simulator's stuck calls end, and let go of their buffers
	while (buffers_made) OK(halyard_buffer_close(buffers[--buffers_made]));
	if (spare) OK(halyard_comm_close(spare));
	if (job) OK(halyard_job_close(job));
	STALE(halyard_comm_check(comm));
	if (on_gpu()) OK(strlen(((char *(*)(const char *))gpu_symbol("halyard_sim_report"))("violations")));
}

halyard_span numbers(int count, int32_t first) {
	int32_t values[64];
	for (int i = 0; i < count; i++) values[i] = first + i;
	halyard_span span = {.length = 4 * count};
	OK(halyard_buffer_alloc(device, HALYARD_DEVICE_MEMORY, span.length, &span.buffer));
	OK(halyard_copy(device, span, halyard_host_span(values, span.length), 0));
	buffers[buffers_made++] = span.buffer;
	return span;
}

halyard_span elements(halyard_span span, int first, int count) { return (halyard_span){span.buffer, span.offset + 4 * first, 4 * count}; }

int32_t element(halyard_span span, int index) {
	int32_t value;
	OK(halyard_copy(device, halyard_host_span(&value, 4), elements(span, index, 1), 0));
	return value;
}

int32_t sum(halyard_comm among, int32_t value) {
	const halyard_span span = numbers(1, value);
	OK(halyard_all_reduce(among, span, span, HALYARD_INT32, HALYARD_SUM, 0, TIMEOUT_MS));
	return element(span, 0);
}

void settle(void) {
	halyard_device cpu;
	if (!spare) OK(halyard_device_open("host", "0", &cpu) || halyard_comm_create(group, cpu, TIMEOUT_MS, &spare) || halyard_device_close(cpu));
	OK(halyard_barrier(spare, 0, TIMEOUT_MS));
}

halyard_status await_failure(halyard_comm of) {
	while (halyard_comm_check(of) == HALYARD_OK) usleep(2000);
	return halyard_comm_check(of);
}

int main(int argc, char **argv) {
	alarm(100);
	CASE(collectives) CASE(windows) CASE(subgroups) CASE(posted) CASE(forgotten_messages) CASE(accelerator)
	CASE(timeout) CASE(mismatch) CASE(kill_shrink_grow) CASE(newcomer) CASE(interrupts) CASE(set_up_interrupts) CASE(forks)
	CASE(devices) CASE(symmetric) CASE(symmetric_failure) CASE(bad_handles) CASE(bad_arguments) CASE(graphs)
	fprintf(stderr, "there is no such case\n");
	return 2;
}
