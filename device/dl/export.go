//go:build cgo

package dl

// A file with an export may include no C definitions, so the export has its own.

// #include <stdint.h>
import "C"

//export halyardRunHostCall
func halyardRunHostCall(id C.uintptr_t) { runHostCall(uintptr(id)) }
