//go:build cgo && gpu

package main

/*
#include <stddef.h>
#include <stdint.h>

// The libraries' functions, under the bindings' names for them. A vendor has only some.
typedef struct {
	uintptr_t get_context, set_context, get_device, set_device, clear_error, exchange_capture_mode;
	uintptr_t retain_context, release_context, copy, copy_by_kind;
	uintptr_t create_event, destroy_event, record_event, query_event;
	uintptr_t capture_info, begin_capture, end_capture, destroy_graph, instantiate, launch_graph, destroy_executable;
} functions;

typedef struct { uintptr_t unique_id, init, all_reduce, destroy; } collective_functions;

static functions f;
static uintptr_t context;

#define CALL(function, parameters, ...) ((int (*) parameters)f.function)(__VA_ARGS__)

// MACA's shim translates the capture mode.
enum { NO_TIMING = 2, DEVICE_TO_DEVICE = 3, NOT_READY = 600, RELAXED = 2, FLOAT32 = 7, SUM = 0 };

typedef struct { uintptr_t context; int device, mode; } thread_state;

static inline int enter(thread_state *before) {
	int code = context ? CALL(get_context, (uintptr_t *), &before->context) ?: before->context == context ? 0 : CALL(set_context, (uintptr_t), context)
		: CALL(get_device, (int *), &before->device) ?: CALL(set_device, (int), 0);
	if (!code && f.exchange_capture_mode) CALL(exchange_capture_mode, (int *), &before->mode);
	return code;
}

static inline int leave(thread_state *before, int code) {
	if (before->mode != RELAXED) CALL(exchange_capture_mode, (int *), &before->mode);
	if (before->context != context) CALL(set_context, (uintptr_t), before->context);
	if (before->device) CALL(set_device, (int), before->device);
	if (code && f.clear_error) CALL(clear_error, (void));
	return code;
}

#define BOUND(call) thread_state before = {context, 0, RELAXED}; return leave(&before, enter(&before) ?: (call))

static int start(functions found) {
	f = found;
	context = 0;
	return f.retain_context ? CALL(retain_context, (uintptr_t *, int), &context, 0) : 0;
}

static int stop(void) { return f.release_context ? CALL(release_context, (int), 0) : 0; }

static int create_event(uintptr_t *event) { BOUND(CALL(create_event, (uintptr_t *, unsigned), event, NO_TIMING)); }
static int destroy_event(uintptr_t event) { BOUND(CALL(destroy_event, (uintptr_t), event)); }
static int record_event(uintptr_t event, uintptr_t stream) { BOUND(CALL(record_event, (uintptr_t, uintptr_t), event, stream)); }
static int query_event(uintptr_t event) { BOUND(CALL(query_event, (uintptr_t), event)); }

static int copy(uintptr_t dst, uintptr_t src, size_t size, uintptr_t stream) {
	BOUND(f.copy ? CALL(copy, (uintptr_t, uintptr_t, size_t, uintptr_t), dst, src, size, stream)
		: CALL(copy_by_kind, (uintptr_t, uintptr_t, size_t, int, uintptr_t), dst, src, size, DEVICE_TO_DEVICE, stream));
}

static int ask_capture(uintptr_t stream) {
	int status;
	uintptr_t id, graph;
	BOUND(CALL(capture_info, (uintptr_t, int *, uintptr_t *, uintptr_t *, void *, size_t *), stream, &status, &id, &graph, NULL, NULL));
}

static int ask_and_copy(uintptr_t dst, uintptr_t src, size_t size, uintptr_t stream) { return ask_capture(stream) ?: copy(dst, src, size, stream); }

static int capture_copy(uintptr_t *executable, uintptr_t dst, uintptr_t src, size_t size, uintptr_t stream) {
	uintptr_t graph;
	BOUND(CALL(begin_capture, (uintptr_t, int), stream, RELAXED) ?: copy(dst, src, size, stream)
		?: CALL(end_capture, (uintptr_t, uintptr_t *), stream, &graph)
		?: CALL(instantiate, (uintptr_t *, uintptr_t, uint64_t), executable, graph, 0) ?: CALL(destroy_graph, (uintptr_t), graph));
}

static int launch_graph(uintptr_t executable, uintptr_t stream) { BOUND(CALL(launch_graph, (uintptr_t, uintptr_t), executable, stream)); }
static int destroy_executable(uintptr_t executable) { BOUND(CALL(destroy_executable, (uintptr_t), executable)); }

static collective_functions ccl;
typedef struct { char bytes[128]; } comm_id;

#define CALL_CCL(function, parameters, ...) ((int (*) parameters)ccl.function)(__VA_ARGS__)

static int create_comm(collective_functions found, uintptr_t *comm) {
	comm_id id;
	ccl = found;
	BOUND(CALL_CCL(unique_id, (comm_id *), &id) ?: CALL_CCL(init, (uintptr_t *, int, comm_id, int), comm, 1, id, 0));
}

static int destroy_comm(uintptr_t comm) { BOUND(CALL_CCL(destroy, (uintptr_t), comm)); }

static int all_reduce(uintptr_t dst, uintptr_t src, size_t count, uintptr_t comm, uintptr_t stream) {
	BOUND(CALL_CCL(all_reduce, (uintptr_t, uintptr_t, size_t, int, int, uintptr_t, uintptr_t), src, dst, count, FLOAT32, SUM, comm, stream));
}
*/
import "C"

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

const notReady = C.NOT_READY

// findFunctions takes them from the vendor's table, and so from its shim where the binding does.
func findFunctions(backend string) (f C.functions, err error) {
	drivers := driver.Registered()
	d := drivers[slices.IndexFunc(drivers, func(d driver.Driver) bool { return d.Name() == backend })]
	vendor := gpu.VendorOf(d)
	library, _, err := gpu.Runtime(d)
	if err != nil {
		return f, err
	}
	set := func(slot string, function uintptr) {
		if _, used := reflect.TypeFor[C.functions]().FieldByName(slot); used && function != 0 {
			dl.Store(&f, slot, function)
		}
	}
	for _, call := range vendor.Calls {
		set(call.Symbols[0].Slot, library.Symbol(call.Symbols[0].Name))
	}
	for slot, function := range vendor.Constants().Overrides {
		set(slot, function)
	}
	return f, nil
}

func failure(code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("a hand-written call failed with code %d", code)
}

// startByHand comes before any other hand-written call. One fixture at a time may use them.
func (r *fixture) startByHand() error {
	functions, err := findFunctions(r.device.Backend())
	if err != nil {
		return err
	}
	if err := failure(C.start(functions)); err != nil {
		return err
	}
	r.Defer(func() error { return failure(C.stop()) })
	return nil
}

// operands returns what the hand-written calls take. UnsafeHandle would make the stream a shared one.
func (c *comparison) operands(stream *device.Stream) (dst, src, handle C.uintptr_t) {
	return C.uintptr_t(c.dst.UnsafeAddress()), C.uintptr_t(c.src.UnsafeAddress()), C.uintptr_t(stream.DriverStream())
}

// callsByHand is the baseline: the driver calls that Halyard makes, with none of its checks.
func (c *comparison) callsByHand(on *device.Stream, shared bool) (calls, error) {
	var event C.uintptr_t
	if err := failure(C.create_event(&event)); err != nil {
		return calls{}, err
	}
	c.Defer(func() error { return failure(C.destroy_event(event)) })
	to, from, stream := c.operands(on)
	by := calls{
		copy:   func() error { return failure(C.copy(to, from, operandSize, stream)) },
		record: func() error { return failure(C.record_event(event, stream)) },
		query: func() (bool, error) {
			code := C.query_event(event)
			if code == notReady {
				return false, nil
			}
			return true, failure(code)
		},
	}
	if shared {
		by.copy = func() error { return failure(C.ask_and_copy(to, from, operandSize, stream)) }
	}
	return by, nil
}

func (c *comparison) replayByHand() (func() error, error) {
	to, from, stream := c.operands(c.stream)
	var executable C.uintptr_t
	if err := failure(C.capture_copy(&executable, to, from, operandSize, stream)); err != nil {
		return nil, err
	}
	c.Defer(func() error { return failure(C.destroy_executable(executable)) })
	return func() error { return failure(C.launch_graph(executable, stream)) }, nil
}

// allReduceByHand is the bare library's, on a blocking communicator of one rank.
func (c *comparison) allReduceByHand(library ccl.Library) (func() error, error) {
	file, err := dl.Search{Files: []string{library.Path}}.Open()
	if err != nil {
		return nil, err
	}
	var functions C.collective_functions
	prefix := "nccl"
	if file.Symbol(prefix+"AllReduce") == 0 {
		prefix = "mccl"
	}
	symbols := map[string]string{"unique_id": prefix + "GetUniqueId", "init": prefix + "CommInitRank", "all_reduce": prefix + "AllReduce", "destroy": prefix + "CommDestroy"}
	if missing := file.Load(&functions, symbols); missing != "" {
		return nil, fmt.Errorf("%s has no %s", file.Path, missing)
	}
	var comm C.uintptr_t
	if err := failure(C.create_comm(functions, &comm)); err != nil {
		return nil, err
	}
	c.Defer(func() error { return failure(C.destroy_comm(comm)) })
	to, from, stream := c.operands(c.stream)
	return func() error { return failure(C.all_reduce(to, from, operandSize/4, comm, stream)) }, nil
}
