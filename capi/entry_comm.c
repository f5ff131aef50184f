// The exported functions of jobs, communicators and collectives.
#include "cross.h"

halyard_status halyard_job_join(const halyard_job_options *options, int64_t timeout_ms, halyard_job *job) {
	CROSS_TO_MAKE(job, goJobJoin(PTR(options), timeout_ms, PTR(job)));
}

halyard_status halyard_job_describe(halyard_job job, halyard_job_info *info) { CROSS(goJobDescribe(job, PTR(info))); }

halyard_status halyard_job_rebuild(halyard_job job, int64_t timeout_ms) { CROSS(goJobRebuild(job, timeout_ms)); }

halyard_status halyard_job_shrink(halyard_job job, int64_t timeout_ms) { CROSS(goJobShrink(job, timeout_ms)); }

halyard_status halyard_job_grow(halyard_job job, uint32_t ranks, int64_t timeout_ms) { CROSS(goJobGrow(job, ranks, timeout_ms)); }

halyard_status halyard_job_close(halyard_job job) { CROSS(goJobClose(job)); }

halyard_status halyard_group_describe(halyard_group group, halyard_group_info *info) { CROSS(goGroupDescribe(group, PTR(info))); }

halyard_status halyard_group_previous_rank(halyard_group group, uint32_t rank, int32_t *previous) {
	CROSS(goGroupPreviousRank(group, rank, PTR(previous)));
}

halyard_status halyard_group_form(halyard_group group, const char *name, const uint32_t *ranks, uint32_t count, int64_t timeout_ms,
                                  halyard_group *formed) {
	CROSS_TO_MAKE(formed, goGroupForm(group, PTR(name), PTR(ranks), count, timeout_ms, PTR(formed)));
}

halyard_status halyard_group_close(halyard_group group) { CROSS(goGroupClose(group)); }

halyard_status halyard_comm_create(halyard_group group, halyard_device device, int64_t timeout_ms, halyard_comm *comm) {
	CROSS_TO_MAKE(comm, goCommCreate(group, device, timeout_ms, PTR(comm)));
}

halyard_status halyard_comm_split(halyard_comm comm, int32_t color, int32_t key, int64_t timeout_ms, halyard_comm *part) {
	CROSS_TO_MAKE(part, goCommSplit(comm, color, key, timeout_ms, PTR(part)));
}

halyard_status halyard_comm_describe(halyard_comm comm, halyard_comm_info *info) { CROSS(goCommDescribe(comm, PTR(info))); }

halyard_status halyard_comm_supports(halyard_comm comm, const char *capability) { CROSS(goCommSupports(comm, PTR(capability))); }

halyard_status halyard_comm_count_graphs(halyard_comm comm, uint64_t *count) { CROSS(goCommCountGraphs(comm, PTR(count))); }

halyard_status halyard_comm_check(halyard_comm comm) { CROSS(goCommCheck(comm)); }

halyard_status halyard_comm_abort(halyard_comm comm, int32_t rank, const char *reason) {
	CROSS(goCommAbort(comm, rank, PTR(reason)));
}

halyard_status halyard_comm_explain(halyard_comm comm, const char *reason) { CROSS(goCommExplain(comm, PTR(reason))); }

halyard_status halyard_comm_close(halyard_comm comm) { CROSS(goCommClose(comm)); }

halyard_status halyard_comm_alloc(halyard_comm comm, uint64_t length, halyard_buffer *buffer) {
	CROSS_TO_MAKE(buffer, goCommAlloc(comm, length, PTR(buffer)));
}

halyard_status halyard_window_register(halyard_comm comm, halyard_span span, uint32_t flags, int64_t timeout_ms, halyard_window *window) {
	CROSS_TO_MAKE(window, goWindowRegister(comm, span, flags, timeout_ms, PTR(window)));
}

halyard_status halyard_window_drain(halyard_window window, int64_t timeout_ms) { CROSS(goWindowDrain(window, timeout_ms)); }

halyard_status halyard_window_close(halyard_window window) { CROSS(goWindowClose(window)); }

halyard_status halyard_barrier(halyard_comm comm, halyard_stream stream, int64_t timeout_ms) {
	CROSS(goBarrier(comm, stream, timeout_ms));
}

halyard_status halyard_comm_run(halyard_comm comm, const halyard_call *calls, uint64_t count, halyard_stream stream, int64_t timeout_ms) {
	CROSS(goCommRun(comm, PTR(calls), count, stream, timeout_ms));
}

halyard_status halyard_post_send(halyard_comm comm, halyard_span send, int32_t peer, uint32_t tag, halyard_message *message) {
	CROSS_TO_MAKE(message, goPostSend(comm, send, peer, tag, PTR(message)));
}

halyard_status halyard_post_recv(halyard_comm comm, halyard_span recv, int32_t peer, uint32_t tag, halyard_message *message) {
	CROSS_TO_MAKE(message, goPostRecv(comm, recv, peer, tag, PTR(message)));
}

halyard_status halyard_message_wait(halyard_message message, int64_t timeout_ms, int32_t *peer) {
	CROSS(goMessageWait(message, timeout_ms, PTR(peer)));
}

halyard_status halyard_message_abort(halyard_message message, const char *reason) { CROSS(goMessageAbort(message, PTR(reason))); }

static halyard_status run_one(halyard_comm comm, const halyard_call *call, halyard_stream stream, int64_t timeout_ms) {
	if (call->op == HALYARD_PREMUL_SUM && !hy_forked)
		return hy_refuse(HALYARD_ERROR_INVALID_ARGUMENT, "HALYARD_PREMUL_SUM needs a factor; pass a halyard_call to halyard_comm_run");
	return halyard_comm_run(comm, call, 1, stream, timeout_ms);
}

#define RUN(name, ...) return run_one(comm, &(halyard_call){.size = sizeof(halyard_call), .kind = name, __VA_ARGS__}, stream, timeout_ms)

halyard_status halyard_all_reduce(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, uint32_t op,
                                  halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_ALL_REDUCE, .send = send, .recv = recv, .type = type, .op = op);
}

halyard_status halyard_reduce(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, uint32_t op, int32_t root,
                              halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_REDUCE, .send = send, .recv = recv, .type = type, .op = op, .peer = root);
}

halyard_status halyard_reduce_scatter(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, uint32_t op,
                                      halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_REDUCE_SCATTER, .send = send, .recv = recv, .type = type, .op = op);
}

halyard_status halyard_reduce_scatter_v(halyard_comm comm, halyard_span send, const halyard_part *send_parts, halyard_span recv,
                                        uint32_t type, uint32_t op, halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_REDUCE_SCATTER_V, .send = send, .send_parts = PTR(send_parts), .recv = recv, .type = type, .op = op);
}

halyard_status halyard_broadcast(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, int32_t root,
                                 halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_BROADCAST, .send = send, .recv = recv, .type = type, .peer = root);
}

halyard_status halyard_all_gather(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, halyard_stream stream,
                                  int64_t timeout_ms) {
	RUN(HALYARD_ALL_GATHER, .send = send, .recv = recv, .type = type);
}

halyard_status halyard_all_gather_v(halyard_comm comm, halyard_span send, halyard_span recv, const halyard_part *recv_parts,
                                    uint32_t type, halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_ALL_GATHER_V, .send = send, .recv = recv, .recv_parts = PTR(recv_parts), .type = type);
}

halyard_status halyard_gather(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, int32_t root,
                              halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_GATHER, .send = send, .recv = recv, .type = type, .peer = root);
}

halyard_status halyard_scatter(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, int32_t root,
                               halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_SCATTER, .send = send, .recv = recv, .type = type, .peer = root);
}

halyard_status halyard_all_to_all(halyard_comm comm, halyard_span send, halyard_span recv, uint32_t type, halyard_stream stream,
                                  int64_t timeout_ms) {
	RUN(HALYARD_ALL_TO_ALL, .send = send, .recv = recv, .type = type);
}

halyard_status halyard_all_to_all_v(halyard_comm comm, halyard_span send, const halyard_part *send_parts, halyard_span recv,
                                    const halyard_part *recv_parts, uint32_t type, halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_ALL_TO_ALL_V, .send = send, .send_parts = PTR(send_parts), .recv = recv, .recv_parts = PTR(recv_parts), .type = type);
}

halyard_status halyard_send(halyard_comm comm, halyard_span send, uint32_t type, int32_t peer, halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_SEND, .send = send, .type = type, .peer = peer);
}

halyard_status halyard_recv(halyard_comm comm, halyard_span recv, uint32_t type, int32_t peer, halyard_stream stream, int64_t timeout_ms) {
	RUN(HALYARD_RECV, .recv = recv, .type = type, .peer = peer);
}
