// The exported functions of symmetric memory.
#include "cross.h"

halyard_status halyard_symmem_alloc(halyard_group group, halyard_device device, uint64_t length, const halyard_symmem_options *options,
                                    int64_t timeout_ms, halyard_symmem *symmem) {
	CROSS_TO_MAKE(symmem, goSymmemAlloc(group, device, length, PTR(options), timeout_ms, PTR(symmem)));
}

halyard_status halyard_symmem_register(halyard_group group, halyard_device device, halyard_span span, const halyard_symmem_options *options,
                                       int64_t timeout_ms, halyard_symmem *symmem) {
	CROSS_TO_MAKE(symmem, goSymmemRegister(group, device, span, PTR(options), timeout_ms, PTR(symmem)));
}

halyard_status halyard_symmem_describe(halyard_symmem symmem, halyard_symmem_info *info) {
	CROSS(goSymmemDescribe(symmem, PTR(info)));
}

halyard_status halyard_symmem_peer(halyard_symmem symmem, int32_t rank, halyard_span *span) {
	CROSS(goSymmemPeer(symmem, rank, PTR(span)));
}

halyard_status halyard_symmem_multicast(halyard_symmem symmem, halyard_span *span) {
	CROSS(goSymmemMulticast(symmem, PTR(span)));
}

halyard_status halyard_symmem_signal(halyard_symmem symmem, int32_t peer, uint32_t channel, uint64_t add, halyard_stream stream) {
	CROSS(goSymmemSignal(symmem, peer, channel, add, stream));
}

halyard_status halyard_symmem_wait(halyard_symmem symmem, int32_t peer, uint32_t channel, uint64_t total, halyard_stream stream,
                                   int64_t timeout_ms) {
	CROSS(goSymmemWait(symmem, peer, channel, total, stream, timeout_ms));
}

halyard_status halyard_symmem_barrier(halyard_symmem symmem, halyard_stream stream, int64_t timeout_ms) {
	CROSS(goSymmemBarrier(symmem, stream, timeout_ms));
}

halyard_status halyard_symmem_check(halyard_symmem symmem) {
	CROSS(goSymmemCheck(symmem));
}

halyard_status halyard_symmem_abort(halyard_symmem symmem, const char *reason) {
	CROSS(goSymmemAbort(symmem, PTR(reason)));
}

halyard_status halyard_symmem_drain(halyard_symmem symmem, int64_t timeout_ms) {
	CROSS(goSymmemDrain(symmem, timeout_ms));
}

halyard_status halyard_symmem_close(halyard_symmem symmem) {
	CROSS(goSymmemClose(symmem));
}
