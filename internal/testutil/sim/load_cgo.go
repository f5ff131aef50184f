//go:build cgo

package sim

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

static char *sim_report(void *f, const char *topic) { return ((char *(*)(const char *))f)(topic); }
static void sim_plan(void *f, const char *faults) { ((void (*)(const char *))f)(faults); }
static uintptr_t sim_current_context(void *f) { return ((uintptr_t (*)(void))f)(); }
static void sim_set_current(void *f, int device) { ((void (*)(int))f)(device); }
static int sim_device_of(void *f, uintptr_t address) { return ((int (*)(uintptr_t))f)(address); }
static int sim_graph(void *f, int call, int device, uintptr_t stream, uintptr_t *argument) {
	return ((int (*)(int, int, uintptr_t, uintptr_t *))f)(call, device, stream, argument);
}
*/
import "C"

import (
	"fmt"
	"runtime"
	"unsafe"
)

type sharedObject struct{ handle unsafe.Pointer }

func load(path string) (library, error) {
	runtime.LockOSThread() // dlerror is per thread
	defer runtime.UnlockOSThread()
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	object := sharedObject{C.dlopen(name, C.RTLD_NOW|C.RTLD_LOCAL)}
	if object.handle == nil || object.symbol("report") == nil {
		return nil, fmt.Errorf("loading a simulator: %s", C.GoString(C.dlerror()))
	}
	return object, nil
}

func (o sharedObject) symbol(suffix string) unsafe.Pointer {
	name := C.CString("halyard_sim_" + suffix)
	defer C.free(unsafe.Pointer(name))
	return C.dlsym(o.handle, name)
}

func (o sharedObject) report(topic string) string {
	name := C.CString(topic)
	defer C.free(unsafe.Pointer(name))
	text := C.sim_report(o.symbol("report"), name)
	defer C.free(unsafe.Pointer(text))
	return C.GoString(text)
}

func (o sharedObject) plan(faults string) {
	list := C.CString(faults)
	defer C.free(unsafe.Pointer(list))
	C.sim_plan(o.symbol("plan"), list)
}

func (o sharedObject) currentContext() uintptr {
	return uintptr(C.sim_current_context(o.symbol("current_context")))
}

func (o sharedObject) setCurrent(device int) {
	C.sim_set_current(o.symbol("set_current"), C.int(device))
}

func (o sharedObject) deviceOf(address uintptr) int {
	return int(C.sim_device_of(o.symbol("device_of"), C.uintptr_t(address)))
}

func (o sharedObject) graph(call, device int, stream, argument uintptr) (result uintptr, code int) {
	word := C.uintptr_t(argument)
	code = int(C.sim_graph(o.symbol("graph"), C.int(call), C.int(device), C.uintptr_t(stream), &word))
	return uintptr(word), code
}
