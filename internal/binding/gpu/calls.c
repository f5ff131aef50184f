//go:build cgo

#include "calls.h"

// is_pageable asks the driver, since a Go slice may lie in pinned or registered memory.
static int is_pageable(const hy_api *api, hy_address host, size_t size) {
	hy_address unused;
	return !api->host_device_pointer || api->host_device_pointer(&unused, host, 0) || api->host_device_pointer(&unused, host + size - 1, 0);
}

// A single copy does this by itself, and a batch does not.
static void translate(const hy_caller *c, hy_address *dsts, hy_address *srcs, const int *kinds, size_t count) {
	for (size_t i = 0; i < count; i++) {
		hy_address mapped, *host = kinds[i] == c->numbers.host_to_device ? &srcs[i] : &dsts[i];
		if (kinds[i] != c->numbers.device_to_device && !c->api.host_device_pointer(&mapped, *host, 0)) *host = mapped;
	}
}

static int copy_all(const hy_caller *c, hy_address *dsts, hy_address *srcs, size_t *sizes, const int *kinds, size_t count, int hazards, hy_handle stream) {
	const hy_api *api = &c->api;
	hy_copy_attributes in_order = {.source_order = c->numbers.source_in_stream_order};
	size_t start = 0, failed;
	int code = c->numbers.not_supported;
	// The batch calls refuse the legacy default stream, which is both 0 and 1.
	if (stream > 1 && (api->copy_batch || api->copy_batch_indexed)) {
		if (hazards & HY_UNTRANSLATED) translate(c, dsts, srcs, kinds, count);
		code = api->copy_batch ? api->copy_batch(dsts, srcs, sizes, count, &in_order, &start, 1, stream)
							   : api->copy_batch_indexed(dsts, srcs, sizes, count, &in_order, &start, 1, &failed, stream);
	}
	if (code != c->numbers.not_supported) return code;

	// A plain copy may read pageable memory at once, before the stream has written it.
	int pageable = 0;
	for (size_t i = 0; (hazards & HY_FROM_SLICES) && i < count && !pageable; i++)
		pageable = kinds[i] == c->numbers.host_to_device && is_pageable(api, srcs[i], sizes[i]);
	code = pageable ? api->synchronize_stream(stream) : 0;
	for (size_t i = 0; i < count && !code; i++)
		code = api->copy ? api->copy(dsts[i], srcs[i], sizes[i], stream) : api->copy_by_kind(dsts[i], srcs[i], sizes[i], kinds[i], stream);
	return code;
}

int hy_copy_batch(uintptr_t caller, hy_address *dsts, hy_address *srcs, size_t *sizes, const int *kinds, size_t count, int hazards, hy_handle stream) {
	HY_BOUND(caller, copy_all(c, dsts, srcs, sizes, kinds, count, hazards, stream));
}

int hy_launch(uintptr_t caller, hy_handle kernel, hy_launch_plan *plan, hy_handle stream) {
	// All are valid, in case a kernel takes more than it was given and the driver could not say.
	void *args[HY_MAX_ARGS];
	for (int i = 0; i < HY_MAX_ARGS; i++) args[i] = &plan->args[i];
	const unsigned *n = plan->shape;
	HY_BOUND(caller, c->api.launch(kernel, n[0], n[1], n[2], n[3], n[4], n[5], n[6], stream, args, NULL));
}

static int describe_capture(uintptr_t caller, hy_handle stream, hy_capture *capture) {
	HY_BOUND(caller, c->api.capture_info(stream, &capture->status, &capture->id, &capture->graph, NULL, NULL));
}

hy_capture hy_capture_of(uintptr_t caller, hy_handle stream) {
	hy_capture capture = {0};
	capture.code = describe_capture(caller, stream, &capture);
	return capture;
}
