// Devices, host registration, DMA-bufs and symmetric memory.
#include <sys/mman.h>

#include "rank.h"

static halyard_buffer_info info_of(halyard_buffer buffer) {
	halyard_buffer_info info = {.size = sizeof info};
	OK(halyard_buffer_describe(buffer, &info));
	return info;
}

static void allocations(void) {
	halyard_device_info info = {.size = sizeof info};
	uint32_t count;
	uint64_t before, after;
	halyard_buffer buffer;
	OK(halyard_device_describe(device, &info) || halyard_device_count(info.backend, &count) || strcmp(info.backend, setting("HALYARD_BACKEND", "host")));
	TRUE(count == (on_gpu() ? 8 : 1) && info.host_accessible == !on_gpu() && *info.name && !*info.bus_id == !on_gpu());
	for (uint32_t memory = HALYARD_DEVICE_MEMORY; memory <= HALYARD_SHAREABLE_MEMORY; memory++) {
		if (memory == HALYARD_MANAGED_MEMORY && on_backend("cann")) {
			REFUSED(HALYARD_ERROR_NOT_SUPPORTED, "managed_memory", halyard_buffer_alloc(device, memory, 1, &buffer));
			continue;
		}
		OK(halyard_buffer_alloc(device, memory, 0, &buffer) || info_of(buffer).length || halyard_buffer_close(buffer));
		OK(halyard_device_free_memory(device, &before) || halyard_buffer_alloc(device, memory, 1 << 20, &buffer));
		OK(halyard_device_free_memory(device, &after) || halyard_fill(device, (halyard_span){buffer, 4, 4}, memory, 0));
		TRUE(before > 0 && before <= info.memory && (after < before || !on_gpu() || memory != HALYARD_DEVICE_MEMORY));
		TRUE(info_of(buffer).memory == memory && element((halyard_span){buffer, 0, 8}, 1) == (int32_t)memory * 0x01010101);
		OK(halyard_buffer_close(buffer));
	}
}

static void registered_words(void) {
	uint64_t *words = memset(aligned_alloc(4096, 4096), 0, 4096); // as cann demands
	halyard_buffer buffer;
	halyard_stream first, second;
	halyard_event event;
	OK(halyard_host_register(device, halyard_host_span(words, 16), &buffer));
	TRUE(info_of(buffer).host_address == (uintptr_t)words && info_of(buffer).device_address);
	OK(halyard_stream_create(device, 0, &first) || halyard_stream_create(device, 0, &second) || halyard_event_create(device, &event));
	INVALID("", halyard_stream_write_value(first, (halyard_span){buffer, 4, 8}, 1));
	OK(halyard_stream_wait_value(first, (halyard_span){buffer, 0, 8}, 2) || halyard_stream_record(first, event));
	OK(halyard_stream_wait_event(second, event) || halyard_stream_write_value(second, (halyard_span){buffer, 8, 8}, 42));
	IS(HALYARD_PENDING, halyard_stream_wait(second, 10));
	IS(HALYARD_PENDING, halyard_event_wait(event, 0));
	IS(0, words[1]);
	__atomic_store_n(words, 3, __ATOMIC_RELEASE);
	OK(halyard_stream_wait(second, TIMEOUT_MS) || halyard_stream_wait(second, 0));
	IS(42, words[1]);
	OK(halyard_event_close(event) || halyard_stream_close(first) || halyard_stream_close(second) || halyard_buffer_close(buffer));
	free(words);
}

static void dmabufs(void) {
	const uint64_t page = getpagesize();
	halyard_buffer buffer;
	halyard_dmabuf dmabuf;
	OK(halyard_buffer_alloc(device, on_gpu() ? HALYARD_DEVICE_MEMORY : HALYARD_SHAREABLE_MEMORY, 2 << 20, &buffer));
	const halyard_span unaligned = {buffer, page + 12, 8}, aligned = {buffer, page, page};
	OK(halyard_fill(device, aligned, 0, 0) || halyard_copy(device, unaligned, halyard_host_span("exported", 8), 0));
	if (halyard_device_supports(device, "dmabuf") != HALYARD_OK) {
		TRUE(!on_gpu() || on_backend("cann"));
		IS(HALYARD_ERROR_NOT_SUPPORTED, halyard_dmabuf_export(device, aligned, 0, &dmabuf));
		OK(halyard_buffer_close(buffer));
		return;
	}
	INVALID("page", halyard_dmabuf_export(device, unaligned, HALYARD_DMABUF_EXACT, &dmabuf));
	for (int exact = 0; exact < 2; exact++) {
		halyard_dmabuf_info info = {.size = sizeof info};
		OK(halyard_dmabuf_export(device, exact ? aligned : unaligned, exact, &dmabuf) || halyard_dmabuf_describe(dmabuf, &info));
		IS(exact ? page : 8, info.length);
		char *mapped = mmap(NULL, info.offset + info.length, PROT_READ, MAP_SHARED, info.descriptor, 0);
		TRUE(mapped != MAP_FAILED && !memcmp(mapped + info.offset + 12 * exact, "exported", 8));
		OK(munmap(mapped, info.offset + info.length) || halyard_dmabuf_close(dmabuf));
		IS(-1, fcntl(info.descriptor, F_GETFD));
	}
	OK(halyard_buffer_close(buffer));
}

static void backends(void) {
	halyard_backend_info info = {.size = sizeof info};
	uint32_t count, found = 0;
	OK(halyard_backend_count(&count));
	for (uint32_t i = 0; i < count; i++) {
		OK(halyard_backend_describe(i, &info));
		found += !strcmp(info.name, "hip") && !strcmp(info.tensor_device, "rocm");
		found += !strcmp(info.name, "host") && !*info.tensor_device;
	}
	IS(2, found);
	INVALID("no backend", halyard_backend_describe(count, &info));
	INVALID("", halyard_backend_describe(0, NULL));
	INVALID("", halyard_backend_count(NULL));
}

void devices(void) {
	backends();
	OK(halyard_device_open(on_gpu() ? NULL : "host", NULL, &device));
	allocations();
	registered_words();
	dmabufs();
	OK(halyard_device_close(device));
	leave();
}

static void exchange(halyard_symmem memory, halyard_stream stream) {
	halyard_symmem_info info = {.size = sizeof info};
	halyard_span next;
	const int previous = (rank + ranks - 1) % ranks;
	const halyard_span mine = numbers(1, 70 + rank);
	OK(halyard_symmem_describe(memory, &info) || halyard_symmem_peer(memory, (rank + 1) % ranks, &next));
	TRUE((int)info.rank == rank && (int)info.ranks == ranks && info.local.length == 64 && next.length == 64);
	IS((rank + 1) % ranks * info.stride, next.offset - info.flat.offset);
	INVALID("symmetric", halyard_buffer_close(next.buffer));
	INVALID("rank", halyard_symmem_peer(memory, ranks, &next));
	INVALID("channel", halyard_symmem_signal(memory, 0, UINT32_MAX, 1, 0));
	INVALID("rank", halyard_symmem_wait(memory, -1, 0, 1, 0, 0));

	IS(HALYARD_PENDING, halyard_symmem_wait(memory, previous, 1, 3, 0, 1));
	OK(halyard_symmem_barrier(memory, 0, TIMEOUT_MS) || halyard_copy(device, elements(next, 0, 1), mine, stream));
	OK(halyard_symmem_signal(memory, (rank + 1) % ranks, 1, 3, stream) || halyard_symmem_wait(memory, previous, 1, 3, stream, TIMEOUT_MS));
	if (stream) OK(halyard_stream_wait(stream, TIMEOUT_MS));
	IS(70 + previous, element(info.local, 0));
	OK(halyard_symmem_barrier(memory, stream, TIMEOUT_MS));
	if (stream) OK(halyard_stream_wait(stream, TIMEOUT_MS));
	IS(70 + rank, element(next, 0));
	if (on_backend("cann")) OK(info.flat.buffer || info.flat.length || info.stride);
	else IS(70 + rank, element(info.flat, next.offset / 4));
}

static void drain_and_close(halyard_symmem memory) {
	halyard_symmem_info info = {.size = sizeof info};
	OK(halyard_symmem_describe(memory, &info) || halyard_symmem_check(memory));
	if (rank == 0) {
		IS(HALYARD_PENDING, halyard_symmem_drain(memory, 1));
		INTERRUPTED(halyard_symmem_drain(memory, HALYARD_FOREVER));
	}
	OK(halyard_barrier(comm, 0, TIMEOUT_MS) || halyard_symmem_drain(memory, TIMEOUT_MS) || halyard_symmem_close(memory));
	STALE(halyard_fill(device, info.local, 0, 0));
}

void symmetric(void) {
	join((halyard_job_options){0});
	halyard_symmem memory;
	halyard_stream stream;
	halyard_span all, span = {.offset = 128, .length = 64};
	OK(halyard_stream_create(device, 0, &stream) || halyard_symmem_alloc(group, device, 64, NULL, TIMEOUT_MS, &memory));
	exchange(memory, 0);
	const halyard_status multicast = halyard_device_supports(device, "multicast");
	IS(multicast, halyard_symmem_multicast(memory, &all));
	if (multicast == HALYARD_OK) TRUE(all.length == 64 && info_of(all.buffer).device_address);
	drain_and_close(memory);

	OK(halyard_buffer_alloc(device, HALYARD_SHAREABLE_MEMORY, 4096, &span.buffer));
	OK(halyard_symmem_register(group, device, span, SIZED(halyard_symmem_options, .channels = 2, .multicast = HALYARD_MULTICAST_OFF), TIMEOUT_MS, &memory));
	IS(HALYARD_ERROR_NOT_SUPPORTED, halyard_symmem_multicast(memory, &all));
	exchange(memory, stream);
	IS(70 + (rank + ranks - 1) % ranks, element(span, 0));
	drain_and_close(memory);
	OK(halyard_buffer_close(span.buffer) || halyard_stream_close(stream));
	leave();
}

void symmetric_failure(void) {
	join((halyard_job_options){0});
	halyard_symmem memory;
	INVALID("", halyard_symmem_alloc(group, device, 64 + rank, NULL, TIMEOUT_MS, &memory));
	for (int round = 0; round < 4; round++) {
		OK(halyard_symmem_alloc(group, device, 64, NULL, TIMEOUT_MS, &memory) || halyard_barrier(comm, 0, TIMEOUT_MS));
		if (rank == 0 && round == 0) {
			INTERRUPTED(halyard_symmem_wait(memory, 1, 0, 1, 0, HALYARD_FOREVER));
			OK(halyard_symmem_check(memory) || halyard_symmem_abort(memory, "enough"));
		}
		if (rank == 0 && round == 1) INTERRUPTED(halyard_symmem_barrier(memory, 0, HALYARD_FOREVER));
		if (rank == 0 && round == 2) IS(HALYARD_ERROR_TIMEOUT, halyard_symmem_barrier(memory, 0, 20));
		if (round < 3) {
			IS(HALYARD_ERROR_ABORTED, halyard_symmem_wait(memory, 1 - rank, 0, 1, 0, HALYARD_FOREVER));
			OK(halyard_symmem_close(memory));
		}
	}
	if (rank == 1) {
		OK(halyard_symmem_wait(memory, 0, 0, 1, 0, TIMEOUT_MS));
		raise(SIGKILL);
	}
	OK(halyard_symmem_signal(memory, 1, 0, 1, 0));
	BLAMES(1, HALYARD_ERROR_PEER_LOST, halyard_symmem_wait(memory, 1, 0, 1, 0, HALYARD_FOREVER));
	OK(halyard_symmem_drain(memory, TIMEOUT_MS) || halyard_symmem_close(memory));
}
