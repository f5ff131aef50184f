// Capture and replay.
#include "rank.h"

static uint32_t is_captured(halyard_stream stream) {
	uint32_t captured = 7;
	OK(halyard_stream_is_captured(stream, &captured));
	return captured;
}

static uint64_t live_graphs(void) {
	uint64_t count;
	INVALID("", halyard_comm_count_graphs(comm, NULL));
	OK(halyard_comm_count_graphs(comm, &count));
	return count;
}

static void misuse_within_a_capture(halyard_stream stream, halyard_span span) {
	int32_t pageable;
	INVALID("already", halyard_stream_begin_capture(stream));
	INVALID("", halyard_stream_end_capture(stream, NULL));
	INVALID("", halyard_stream_is_captured(stream, NULL));
	REFUSED(HALYARD_ERROR_NOT_SUPPORTED, "still valid", halyard_stream_wait(stream, TIMEOUT_MS));
	REFUSED(HALYARD_ERROR_NOT_SUPPORTED, "still valid", halyard_copy(device, span, halyard_host_span(&pageable, 4), stream));
}

static void capture_and_replay(halyard_stream stream) {
	halyard_symmem memory;
	halyard_graph graph;
	halyard_span own, next;
	const halyard_span input = numbers(1, 0), total = numbers(1, 0), neighbours = numbers(1, 0);
	OK(halyard_symmem_alloc(group, device, 4, NULL, TIMEOUT_MS, &memory));
	OK(halyard_symmem_peer(memory, rank, &own) || halyard_symmem_peer(memory, (rank + 1) % ranks, &next));

	OK(halyard_stream_begin_capture(stream));
	IS(1, is_captured(stream));
	OK(halyard_copy(device, own, input, stream));
	if (on_backend("hip")) { // it captures no values, and a collective is a barrier too
		REFUSED(HALYARD_ERROR_NOT_SUPPORTED, "stream values", halyard_symmem_barrier(memory, stream, TIMEOUT_MS));
		OK(halyard_all_reduce(comm, input, total, HALYARD_INT32, HALYARD_MAX, stream, TIMEOUT_MS));
	} else {
		OK(halyard_symmem_barrier(memory, stream, TIMEOUT_MS));
	}
	misuse_within_a_capture(stream, input);
	OK(halyard_copy(device, neighbours, next, stream));
	OK(halyard_all_reduce(comm, input, total, HALYARD_INT32, HALYARD_SUM, stream, TIMEOUT_MS));
	OK(halyard_stream_end_capture(stream, &graph) || is_captured(stream) || element(total, 0));
	IS(1, live_graphs());

	for (int round = 0; round < 20; round++) {
		int32_t value = round + rank;
		OK(halyard_copy(device, input, halyard_host_span(&value, 4), 0));
		OK(halyard_stream_replay(stream, graph, TIMEOUT_MS) || halyard_stream_wait(stream, TIMEOUT_MS));
		IS(round + (rank + 1) % ranks, element(neighbours, 0));
		IS(ranks * round + ranks * (ranks - 1) / 2, element(total, 0));
	}
	OK(halyard_graph_close(graph) || live_graphs());
	STALE(halyard_stream_replay(stream, graph, TIMEOUT_MS));
	STALE(halyard_graph_close(graph));
	OK(halyard_symmem_drain(memory, TIMEOUT_MS) || halyard_symmem_close(memory));
}

void graphs(void) {
	join((halyard_job_options){0});
	halyard_stream stream;
	halyard_graph graph = 1;
	OK(halyard_stream_create(device, 0, &stream) || is_captured(stream));
	INVALID("no capture", halyard_stream_end_capture(stream, &graph));
	IS(0, graph);
	if (on_gpu() && !on_backend("musa") && !on_backend("cann")) capture_and_replay(stream);
	else IS(HALYARD_ERROR_NOT_SUPPORTED, halyard_stream_begin_capture(stream));
	OK(halyard_stream_close(stream));
	leave();
}
