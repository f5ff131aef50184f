// Bad input, after which all must still work.
#include <sys/mman.h>

#include "rank.h"

static void refuse_everywhere(uint64_t bad, halyard_stream stream, halyard_span span) {
	uint64_t made;
	STALE(halyard_device_close(bad));
	STALE(halyard_device_describe(bad, NULL));
	STALE(halyard_device_supports(bad, "vmm"));
	STALE(halyard_device_free_memory(bad, &made));
	made = 1;
	STALE(halyard_buffer_alloc(bad, HALYARD_DEVICE_MEMORY, 8, &made));
	IS(0, made);
	STALE(halyard_buffer_wrap(bad, HALYARD_DEVICE_MEMORY, 0, 0, &made));
	STALE(halyard_buffer_close(bad));
	STALE(halyard_buffer_describe(bad, NULL));
	STALE(halyard_copy(bad, span, span, 0));
	STALE(halyard_fill(bad, span, 0, 0));
	STALE(halyard_host_register(bad, span, &made));
	STALE(halyard_dmabuf_export(bad, span, 0, &made));
	STALE(halyard_dmabuf_describe(bad, NULL));
	STALE(halyard_dmabuf_close(bad));
	STALE(halyard_stream_create(bad, 0, &made));
	STALE(halyard_stream_wrap(bad, 0, &made));
	STALE(halyard_stream_native(bad, &made));
	STALE(halyard_stream_wait(bad, HALYARD_FOREVER));
	STALE(halyard_stream_record(stream, bad));
	STALE(halyard_stream_wait_event(stream, bad));
	STALE(halyard_stream_write_value(bad, span, 0));
	STALE(halyard_stream_wait_value(bad, span, 0));
	STALE(halyard_stream_close(bad));
	STALE(halyard_stream_begin_capture(bad));
	STALE(halyard_stream_end_capture(bad, &made));
	STALE(halyard_stream_is_captured(bad, &(uint32_t){0}));
	STALE(halyard_stream_replay(bad, 0, 0));
	STALE(halyard_stream_replay(stream, bad, 0));
	STALE(halyard_graph_close(bad));
	STALE(halyard_event_create(bad, &made));
	STALE(halyard_event_wait(bad, HALYARD_FOREVER));
	STALE(halyard_event_close(bad));
	STALE(halyard_job_describe(bad, NULL));
	STALE(halyard_job_rebuild(bad, 0));
	STALE(halyard_job_shrink(bad, 0));
	STALE(halyard_job_grow(bad, 2, 0));
	STALE(halyard_job_close(bad));
	STALE(halyard_group_describe(bad, NULL));
	STALE(halyard_group_previous_rank(bad, 0, NULL));
	STALE(halyard_group_form(bad, "", NULL, 0, 0, &made));
	STALE(halyard_group_close(bad));
	STALE(halyard_comm_create(bad, device, 0, &made));
	STALE(halyard_comm_create(group, bad, 0, &made));
	STALE(halyard_comm_split(bad, 0, 0, 0, &made));
	STALE(halyard_comm_describe(bad, NULL));
	STALE(halyard_comm_supports(bad, "fp8"));
	STALE(halyard_comm_abort(bad, 0, NULL));
	STALE(halyard_comm_explain(bad, NULL));
	STALE(halyard_comm_count_graphs(bad, &made));
	STALE(halyard_comm_close(bad));
	STALE(halyard_comm_alloc(bad, 8, &made));
	STALE(halyard_window_register(bad, span, 0, 0, &made));
	STALE(halyard_window_drain(bad, 0));
	STALE(halyard_barrier(bad, 0, 0));
	STALE(halyard_send(bad, span, HALYARD_INT32, 0, 0, 0));
	STALE(halyard_post_send(bad, span, 0, 0, &made));
	STALE(halyard_post_recv(bad, span, 0, 0, &made));
	STALE(halyard_message_abort(bad, NULL));
	STALE(halyard_symmem_alloc(bad, device, 8, NULL, 0, &made));
	STALE(halyard_symmem_register(group, bad, span, NULL, 0, &made));
	STALE(halyard_symmem_describe(bad, NULL));
	STALE(halyard_symmem_peer(bad, 0, NULL));
	STALE(halyard_symmem_multicast(bad, NULL));
	STALE(halyard_symmem_signal(bad, 0, 0, 0, 0));
	STALE(halyard_symmem_wait(bad, 0, 0, 0, 0, 0));
	STALE(halyard_symmem_barrier(bad, 0, 0));
	STALE(halyard_symmem_check(bad));
	STALE(halyard_symmem_abort(bad, NULL));
	STALE(halyard_symmem_drain(bad, 0));
	STALE(halyard_symmem_close(bad));
	if (!bad) return;
	STALE(halyard_barrier(comm, bad, 0));
	STALE(halyard_fill(device, span, 0, bad));
	STALE(halyard_fill(device, (halyard_span){bad, 0, 4}, 0, 0));
	STALE(halyard_all_reduce(comm, (halyard_span){bad, 0, 4}, span, HALYARD_INT32, HALYARD_SUM, 0, 0));
}

void bad_handles(void) {
	join((halyard_job_options){0});
	uint64_t stream, closed, engine;
	OK(halyard_stream_create(device, 0, &stream) || halyard_stream_create(device, 0, &closed) || halyard_stream_close(closed));
	OK(halyard_engine_create(NULL, &engine));
	const uint64_t bad[] = {0, 3, UINT64_MAX, closed, engine};
	for (int i = 0; i < 5; i++) refuse_everywhere(bad[i], stream, numbers(1, 0));
	INVALID("its job", halyard_comm_close(comm));
	INVALID("its job", halyard_group_close(group));
	INVALID("its job", halyard_device_close(device));
	for (halyard_status status = HALYARD_ERROR_TIMEOUT; status < 0; status++) OK(strncmp(halyard_status_name(status), "HALYARD_ERROR", 13));
	IS(-1, halyard_last_error_rank());
	IS(ranks, sum(comm, 1));
	OK(halyard_stream_close(stream) || halyard_engine_destroy(engine));
	leave();
}

static char *map_pages(int count, int middle_protection) {
	const int page = getpagesize();
	char *pages = mmap(NULL, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	OK(mprotect(pages + count / 2 * page, page, middle_protection));
	return pages;
}

#define REDUCE(send, recv, type, op) halyard_all_reduce(comm, send, recv, type, op, 0, 1000)

static void bad_pointers(void *bad, halyard_span span) {
	uint64_t made;
	INVALID("", halyard_device_count("host", bad));
	INVALID("", halyard_device_open("host", NULL, bad));
	INVALID("", halyard_device_describe(device, bad));
	INVALID("", halyard_device_free_memory(device, bad));
	INVALID("", halyard_buffer_alloc(device, HALYARD_DEVICE_MEMORY, 8, bad));
	INVALID("", halyard_buffer_describe(span.buffer, bad));
	INVALID("", halyard_stream_create(device, 0, bad));
	INVALID("", halyard_job_join(NULL, 0, bad));
	INVALID("", halyard_job_describe(job, bad));
	INVALID("", halyard_group_previous_rank(group, 0, bad));
	INVALID("", halyard_comm_split(comm, 0, 0, HALYARD_FOREVER, bad));
	INVALID("", halyard_post_send(comm, span, 0, 0, bad));
	INVALID("", halyard_comm_run(comm, bad, 1, 0, 0));
	INVALID("", halyard_fill(device, halyard_host_span(bad, 4), 0, 0));
	INVALID("", halyard_host_register(device, halyard_host_span(bad, 4), &made));
	INVALID("", halyard_post_recv(comm, halyard_host_span(bad, 4), 0, 0, &made));
	INVALID("", REDUCE(span, halyard_host_span(bad, span.length), HALYARD_INT32, HALYARD_SUM));
}

// Only rank 0 errs. No call of its has begun, so the other notices nothing.
static void err_alone(void) {
	const uint64_t page = getpagesize();
	char *holed = map_pages(3, PROT_NONE), *hole = holed + page, *read_only = map_pages(1, PROT_READ);
	const halyard_span span = numbers(4, 0), other = numbers(4, 0), across = halyard_host_span(holed, 3 * page);
	uint64_t made, stream, second;
	void *const unusable[] = {NULL, (void *)8, hole, (void *)0xdeadbeefdeadbee0};
	bad_pointers(read_only, span);
	for (int i = 0; i < 4; i++) {
		bad_pointers(unusable[i], span);
		INVALID("", halyard_device_supports(device, unusable[i]));
		INVALID("", halyard_group_form(group, "g", unusable[i], 1, 0, &made));
		INVALID("", halyard_all_gather_v(comm, span, other, unusable[i], HALYARD_INT32, 0, 0));
		INVALID("", halyard_copy(device, span, halyard_host_span(unusable[i], span.length), 0));
		INVALID("", halyard_buffer_wrap(device, HALYARD_HOST_MEMORY, (uintptr_t)unusable[i], 8, &made));
	}
	OK(halyard_buffer_wrap(device, HALYARD_HOST_MEMORY, (uintptr_t)read_only, 16, &made) || halyard_copy(device, span, (halyard_span){made, 0, 16}, 0));
	INVALID("cannot be used", halyard_copy(device, (halyard_span){made, 0, 16}, span, 0));
	OK(halyard_buffer_close(made));
	INVALID("cannot be used", halyard_comm_abort(comm, 0, hole));
	INVALID("cannot be used", halyard_job_join(SIZED(halyard_job_options, .name = hole), 0, &made));
	OK(halyard_stream_create(device, 0, &stream));
	INVALID("cannot be used", REDUCE(across, across, HALYARD_INT8, HALYARD_SUM));
	INVALID("cannot be used", halyard_fill(device, across, 0, stream));
	INVALID("cannot be used", halyard_post_send(comm, across, 1, 0, &made));
	INVALID("cannot be used", halyard_all_reduce(comm, across, across, HALYARD_INT8, HALYARD_SUM, stream, 0));

	INVALID("any memory", halyard_buffer_alloc(device, HALYARD_DEVICE_MEMORY, UINT64_MAX, &made));
	IS(HALYARD_ERROR_OUT_OF_MEMORY, halyard_buffer_alloc(device, HALYARD_DEVICE_MEMORY, 1ull << 55, &made));
	INVALID("any memory", halyard_comm_alloc(comm, UINT64_MAX, &made));
	INVALID("any memory", halyard_symmem_alloc(group, device, UINT64_MAX, NULL, 0, &made));
	INVALID("any memory", halyard_fill(device, halyard_device_span(holed, UINT64_MAX), 0, 0));
	INVALID("any memory", halyard_fill(device, (halyard_span){span.buffer, UINT64_MAX, 2}, 0, 0));
	INVALID("outside", halyard_fill(device, elements(span, 1, 4), 0, 0));
	INVALID("NULL", halyard_fill(device, halyard_device_span(NULL, 4), 0, 0));
	INVALID("limit", halyard_comm_run(comm, (void *)holed, UINT64_MAX, 0, 0));
	INVALID("more than", halyard_group_form(group, "g", (void *)holed, UINT32_MAX, 0, &made));
	INVALID("", halyard_group_form(group, "g", (uint32_t[]){0, UINT32_MAX}, 2, 0, &made));
	INVALID("", halyard_all_gather_v(comm, span, other, (halyard_part[]){{0, 4}, {UINT64_MAX, UINT64_MAX}}, HALYARD_INT32, 0, 0));
	INVALID("", halyard_job_join(SIZED(halyard_job_options, .rank = UINT32_MAX, .ranks = 2), 0, &made));
	INVALID("", halyard_job_join(SIZED(halyard_job_options, .ranks = UINT32_MAX), 100, &made));

	INVALID("sizeof", halyard_job_join(&(halyard_job_options){0}, 0, &made));
	INVALID("sizeof", halyard_comm_describe(comm, &(halyard_comm_info){.size = 8}));
	INVALID("sizeof", halyard_symmem_alloc(group, device, 8, &(halyard_symmem_options){.size = UINT64_MAX}, 0, &made));
	INVALID("call 2", halyard_comm_run(comm, (halyard_call[]){{.size = sizeof(halyard_call), .kind = HALYARD_ALL_REDUCE}, {0}}, 2, 0, 0));

	INVALID("kind of memory", halyard_buffer_alloc(device, 5, 8, &made));
	INVALID("", halyard_buffer_alloc(device, HALYARD_HOST_MEMORY, 8, &made));
	INVALID("flag", halyard_stream_create(device, 2, &made));
	INVALID("flag", halyard_dmabuf_export(device, span, 2, &made));
	INVALID("flag", halyard_window_register(comm, span, 3, 0, &made));
	INVALID("multicast", halyard_symmem_alloc(group, device, 8, SIZED(halyard_symmem_options, .multicast = 3), 0, &made));
	INVALID("kind of call", halyard_comm_run(comm, SIZED(halyard_call, .kind = 14), 1, 0, 0));
	INVALID("type", REDUCE(span, span, 14, HALYARD_SUM));
	INVALID("type", REDUCE(span, span, 256, HALYARD_SUM));
	INVALID("operator", REDUCE(span, span, HALYARD_INT32, 8));
	INVALID("operator", REDUCE(span, span, HALYARD_INT32, 512));
	INVALID("factor", REDUCE(span, span, HALYARD_FLOAT32, HALYARD_PREMUL_SUM));
	INVALID("", REDUCE(span, elements(other, 0, 3), HALYARD_INT32, HALYARD_SUM));
	INVALID("", halyard_broadcast(comm, span, span, HALYARD_INT32, ranks, 0, 0));
	INVALID("", halyard_post_send(comm, span, HALYARD_ANY_RANK, 0, &made));
	INVALID("no rank", halyard_comm_abort(comm, ranks, NULL));
	TRUE(halyard_device_open("abacus", NULL, &made) < 0 && strstr(halyard_last_error(), "abacus"));
	IS(HALYARD_ERROR_NOT_SUPPORTED, halyard_device_supports(device, "levitation"));

	OK(halyard_device_open("host", "0", &second));
	INVALID("another", halyard_fill(second, halyard_host_span(holed, 4), 0, stream));
	OK(halyard_device_close(second) || halyard_stream_close(stream));
}

void bad_arguments(void) {
	join((halyard_job_options){0});
	if (rank == 0) err_alone();
	halyard_message send, receive;
	OK(halyard_post_send(comm, numbers(1, 0), 1 - rank, 0, &send) || halyard_post_recv(comm, numbers(1, 0), 1 - rank, 0, &receive));
	INVALID("cannot be used", halyard_message_wait(receive, TIMEOUT_MS, (void *)map_pages(1, PROT_READ)));
	OK(halyard_message_wait(receive, TIMEOUT_MS, NULL) || halyard_message_wait(send, TIMEOUT_MS, NULL));
	IS(ranks, sum(comm, 1));
	leave();
}
