//go:build cgo && gpu

package main

/*
#include <stdint.h>
#include <stdlib.h>

// On Linux an integer or pointer argument takes one register or stack word, and a callee ignores those beyond its own.
typedef uintptr_t word;
typedef struct { word at[11]; } arguments;
static int invoke(word function, arguments a) {
	return ((int (*)(word, word, word, word, word, word, word, word, word, word, word))function)(
		a.at[0], a.at[1], a.at[2], a.at[3], a.at[4], a.at[5], a.at[6], a.at[7], a.at[8], a.at[9], a.at[10]);
}

static void set_flag(void *flag) { __atomic_store_n((uint64_t *)flag, 1, __ATOMIC_SEQ_CST); }
static word flag_setter(void) { return (word)set_flag; }
*/
import "C"

import (
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// result is a CUresult.
type result int

const success result = 0

func (r result) String() string {
	if r == success {
		return "success"
	}
	if code, known := gpu.VendorOf(cuda.Driver()).Errors[int(r)]; known {
		return fmt.Sprintf("error %d %s", int(r), code.Name)
	}
	return fmt.Sprintf("error %d", int(r))
}

// verdict is the answer to whether the driver takes a call.
func (r result) verdict() string {
	if r == success {
		return "accepted"
	}
	return "refused with " + r.String()
}

var library = sync.OnceValue(func() *dl.Library {
	library, _, err := gpu.Runtime(cuda.Driver())
	if err != nil {
		cannotAsk("the driver cannot be loaded; devinfo says why")
	}
	return library
})

// call calls the bare driver. A pointer among the arguments must not be to Go's memory.
func call(symbol string, args ...uintptr) result {
	function := library().Symbol(symbol)
	if function == 0 {
		cannotAsk("the driver has no %s", symbol)
	}
	var words C.arguments
	for i, arg := range args {
		words.at[i] = C.word(arg)
	}
	return result(C.invoke(C.word(function), words))
}

// must is for the calls that lead up to a question.
func must(symbol string, args ...uintptr) {
	if r := call(symbol, args...); r != success {
		cannotAsk("%s gives %v", symbol, r)
	}
}

// get is must for a call that puts a value through its first argument.
func get(symbol string, args ...uintptr) uintptr {
	out := newWord()
	must(symbol, append([]uintptr{out}, args...)...)
	return load(out)
}

// pageable returns zeroed memory of C's. Like all that a probe makes, it goes with the process.
func pageable(size uintptr) uintptr { return uintptr(C.calloc(1, C.size_t(size))) }

func newWord() uintptr { return pageable(8) }

// place copies a value to C's memory.
func place[T any](value T) uintptr {
	address := pageable(unsafe.Sizeof(value))
	*(*T)(unsafe.Add(nil, address)) = value
	return address
}

func cString(text string) uintptr { return uintptr(unsafe.Pointer(C.CString(text))) }

func bytesAt(address, size uintptr) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size)
}

func load(address uintptr) uintptr { return atomic.LoadUintptr((*uintptr)(unsafe.Add(nil, address))) }

func store(address, value uintptr) { atomic.StoreUintptr((*uintptr)(unsafe.Add(nil, address)), value) }

// flagSetter returns a C function that stores 1 in the word that it is given.
func flagSetter() uintptr { return uintptr(C.flag_setter()) }
