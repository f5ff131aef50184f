//go:build cgo && cuda

package main

/*
#include <stddef.h>
#include <stdint.h>

// The driver's functions, of which a vendor has only some.
typedef struct {
	uintptr_t get_context, set_context, set_device, clear_error, retain_context, release_context;
	uintptr_t copy, copy_by_kind, create_event, destroy_event, record_event, query_event;
} functions;

static functions f;
static uintptr_t context;

#define CALL(function, parameters, ...) ((int (*) parameters)f.function)(__VA_ARGS__)

static int bind_device(uintptr_t *before) {
	int code = CALL(get_context, (uintptr_t *), before);
	if (code) return code;
	if (f.set_device) return CALL(set_device, (int), 0);
	return *before == context ? 0 : CALL(set_context, (uintptr_t), context);
}

static int restore(uintptr_t before, int code) {
	if (code && f.clear_error) CALL(clear_error, (void));
	if (f.set_device || before != context) CALL(set_context, (uintptr_t), before);
	return code;
}

#define BOUND(call) uintptr_t before; int code = bind_device(&before); return code ? code : restore(before, call)

static int start(functions found) {
	f = found;
	return f.retain_context ? CALL(retain_context, (uintptr_t *, int), &context, 0) : 0;
}

static int stop(void) { return f.release_context ? CALL(release_context, (int), 0) : 0; }

enum { NO_TIMING = 2, DEVICE_TO_DEVICE = 3, NOT_READY = 600 };

static int create_event(uintptr_t *event) { BOUND(CALL(create_event, (uintptr_t *, unsigned), event, NO_TIMING)); }
static int destroy_event(uintptr_t event) { BOUND(CALL(destroy_event, (uintptr_t), event)); }
static int record_event(uintptr_t event, uintptr_t stream) { BOUND(CALL(record_event, (uintptr_t, uintptr_t), event, stream)); }
static int query_event(uintptr_t event) { BOUND(CALL(query_event, (uintptr_t), event)); }

static int copy(uintptr_t dst, uintptr_t src, size_t size, uintptr_t stream) {
	BOUND(f.copy ? CALL(copy, (uintptr_t, uintptr_t, size_t, uintptr_t), dst, src, size, stream)
		: CALL(copy_by_kind, (uintptr_t, uintptr_t, size_t, int, uintptr_t), dst, src, size, DEVICE_TO_DEVICE, stream));
}
*/
import "C"

import (
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/binding/dl"
)

const (
	cudaLibraryVariable = "HALYARD_CUDA_LIBRARY"
	notReady            = C.NOT_READY
)

// findFunctions needs no folders: the loader knows by name what the backend has loaded.
func findFunctions(backend string) (f C.functions, err error) {
	search := dl.Search{Variable: cudaLibraryVariable, File: "libcuda.so.1"}
	names := map[*C.uintptr_t]string{
		&f.get_context: "cuCtxGetCurrent", &f.set_context: "cuCtxSetCurrent", &f.copy: "cuMemcpyAsync",
		&f.retain_context: "cuDevicePrimaryCtxRetain", &f.release_context: "cuDevicePrimaryCtxRelease_v2",
		&f.create_event: "cuEventCreate", &f.destroy_event: "cuEventDestroy_v2",
		&f.record_event: "cuEventRecord", &f.query_event: "cuEventQuery",
	}
	if backend != cuda.Name {
		search = dl.Search{Variable: "HALYARD_MACA_LIBRARY", File: "libmcruntime.so"}
		names = map[*C.uintptr_t]string{
			&f.get_context: "mcCtxGetCurrent", &f.set_context: "mcCtxSetCurrent", &f.copy_by_kind: "mcMemcpyAsync",
			&f.set_device: "mcSetDevice", &f.clear_error: "mcGetLastError",
			&f.create_event: "mcEventCreateWithFlags", &f.destroy_event: "mcEventDestroy",
			&f.record_event: "mcEventRecord", &f.query_event: "mcEventQuery",
		}
	}
	library, err := search.Open()
	if err != nil {
		return f, err
	}
	for function, name := range names {
		*function = C.uintptr_t(library.Symbol(name))
		if *function == 0 {
			return f, fmt.Errorf("%s has no %s", library.Path, name)
		}
	}
	return f, nil
}

func failure(code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("a hand-written call failed with code %d", code)
}

// callsByHand is the baseline: the driver calls that Halyard makes, with none of its checks.
func (r *fixture) callsByHand(dst, src device.Span) (calls, error) {
	functions, err := findFunctions(r.device.Backend())
	if err != nil {
		return calls{}, err
	}
	if err := failure(C.start(functions)); err != nil {
		return calls{}, err
	}
	r.Defer(func() error { return failure(C.stop()) })
	var event C.uintptr_t
	if err := failure(C.create_event(&event)); err != nil {
		return calls{}, err
	}
	r.Defer(func() error { return failure(C.destroy_event(event)) })
	to, from := C.uintptr_t(dst.UnsafeAddress()), C.uintptr_t(src.UnsafeAddress())
	size := C.size_t(dst.Len())
	stream := C.uintptr_t(r.stream.UnsafeHandle())
	return calls{
		copy:   func() error { return failure(C.copy(to, from, size, stream)) },
		record: func() error { return failure(C.record_event(event, stream)) },
		query: func() (bool, error) {
			code := C.query_event(event)
			if code == notReady {
				return false, nil
			}
			return true, failure(code)
		},
	}, nil
}
