// The exported functions of devices, memory and streams.
#include "cross.h"

halyard_span halyard_host_span(const void *address, uint64_t length) { return (halyard_span){HALYARD_HOST_ADDRESS, (uintptr_t)address, length}; }

halyard_span halyard_device_span(const void *address, uint64_t length) { return (halyard_span){HALYARD_DEVICE_ADDRESS, (uintptr_t)address, length}; }

halyard_status halyard_backend_count(uint32_t *count) { CROSS(goBackendCount(PTR(count))); }

halyard_status halyard_backend_describe(uint32_t index, halyard_backend_info *info) { CROSS(goBackendDescribe(index, PTR(info))); }

halyard_status halyard_device_count(const char *backend, uint32_t *count) { CROSS(goDeviceCount(PTR(backend), PTR(count))); }

halyard_status halyard_device_open(const char *backend, const char *which, halyard_device *device) {
	CROSS_TO_MAKE(device, goDeviceOpen(PTR(backend), PTR(which), PTR(device)));
}

halyard_status halyard_device_close(halyard_device device) { CROSS(goDeviceClose(device)); }

halyard_status halyard_device_describe(halyard_device device, halyard_device_info *info) { CROSS(goDeviceDescribe(device, PTR(info))); }

halyard_status halyard_device_supports(halyard_device device, const char *capability) {
	CROSS(goDeviceSupports(device, PTR(capability)));
}

halyard_status halyard_buffer_alloc(halyard_device device, uint32_t memory, uint64_t length, halyard_buffer *buffer) {
	CROSS_TO_MAKE(buffer, goBufferAlloc(device, memory, length, PTR(buffer)));
}

halyard_status halyard_buffer_wrap(halyard_device device, uint32_t memory, uint64_t address, uint64_t length, halyard_buffer *buffer) {
	CROSS_TO_MAKE(buffer, goBufferWrap(device, memory, address, length, PTR(buffer)));
}

halyard_status halyard_buffer_close(halyard_buffer buffer) { CROSS(goBufferClose(buffer)); }

halyard_status halyard_buffer_describe(halyard_buffer buffer, halyard_buffer_info *info) { CROSS(goBufferDescribe(buffer, PTR(info))); }

halyard_status halyard_copy(halyard_device device, halyard_span to, halyard_span from, halyard_stream stream) {
	CROSS(goCopy(device, to, from, stream));
}

halyard_status halyard_fill(halyard_device device, halyard_span to, uint8_t value, halyard_stream stream) {
	CROSS(goFill(device, to, value, stream));
}

halyard_status halyard_stream_create(halyard_device device, uint32_t flags, halyard_stream *stream) {
	CROSS_TO_MAKE(stream, goStreamCreate(device, flags, PTR(stream)));
}

halyard_status halyard_stream_wrap(halyard_device device, uint64_t native, halyard_stream *stream) {
	CROSS_TO_MAKE(stream, goStreamWrap(device, native, PTR(stream)));
}

halyard_status halyard_stream_native(halyard_stream stream, uint64_t *native) { CROSS(goStreamNative(stream, PTR(native))); }

halyard_status halyard_stream_wait(halyard_stream stream, int64_t timeout_ms) { CROSS(goStreamWait(stream, timeout_ms)); }

halyard_status halyard_stream_record(halyard_stream stream, halyard_event event) { CROSS(goStreamRecord(stream, event)); }

halyard_status halyard_stream_wait_event(halyard_stream stream, halyard_event event) { CROSS(goStreamWaitEvent(stream, event)); }

halyard_status halyard_stream_close(halyard_stream stream) { CROSS(goStreamClose(stream)); }

halyard_status halyard_event_create(halyard_device device, halyard_event *event) { CROSS_TO_MAKE(event, goEventCreate(device, PTR(event))); }

halyard_status halyard_event_wait(halyard_event event, int64_t timeout_ms) { CROSS(goEventWait(event, timeout_ms)); }

halyard_status halyard_event_close(halyard_event event) { CROSS(goEventClose(event)); }

halyard_status halyard_device_free_memory(halyard_device device, uint64_t *bytes) {
	CROSS(goDeviceFreeMemory(device, PTR(bytes)));
}

halyard_status halyard_host_register(halyard_device device, halyard_span span, halyard_buffer *buffer) {
	CROSS_TO_MAKE(buffer, goHostRegister(device, span, PTR(buffer)));
}

halyard_status halyard_dmabuf_export(halyard_device device, halyard_span span, uint32_t flags, halyard_dmabuf *dmabuf) {
	CROSS_TO_MAKE(dmabuf, goDMABufExport(device, span, flags, PTR(dmabuf)));
}

halyard_status halyard_dmabuf_describe(halyard_dmabuf dmabuf, halyard_dmabuf_info *info) {
	CROSS(goDMABufDescribe(dmabuf, PTR(info)));
}

halyard_status halyard_dmabuf_close(halyard_dmabuf dmabuf) {
	CROSS(goDMABufClose(dmabuf));
}

halyard_status halyard_stream_write_value(halyard_stream stream, halyard_span word, uint64_t value) {
	CROSS(goStreamWriteValue(stream, word, value));
}

halyard_status halyard_stream_wait_value(halyard_stream stream, halyard_span word, uint64_t value) {
	CROSS(goStreamWaitValue(stream, word, value));
}

halyard_status halyard_stream_begin_capture(halyard_stream stream) { CROSS(goStreamBeginCapture(stream)); }

halyard_status halyard_stream_end_capture(halyard_stream stream, halyard_graph *graph) { CROSS_TO_MAKE(graph, goStreamEndCapture(stream, PTR(graph))); }

halyard_status halyard_stream_is_captured(halyard_stream stream, uint32_t *captured) { CROSS(goStreamIsCaptured(stream, PTR(captured))); }

halyard_status halyard_stream_replay(halyard_stream stream, halyard_graph graph, int64_t timeout_ms) { CROSS(goStreamReplay(stream, graph, timeout_ms)); }

halyard_status halyard_graph_close(halyard_graph graph) { CROSS(goGraphClose(graph)); }
