//go:build cgo && ofi

package libfabric

// #include <stdlib.h>
import "C"

import (
	"cmp"
	"sync"
	"unsafe"
)

// libfabric takes its settings only from the environment. They are put there for the
// length of the call that reads them, and in C's alone: Go's copy, which children
// inherit, never has them.
var environment sync.Mutex

const (
	sharedReceives = "FI_OFI_RXM_USE_SRX"
	receiveBuffers = "FI_OFI_RXM_MSG_RX_SIZE"
)

// loadSettings are read by the library as it starts, and only then.
func loadSettings() map[string]string {
	settings := endpointSettings()
	// A library that Debian's build links would replace Go's handlers for SIGSEGV and SIGTERM.
	settings["IPATH_NO_BACKTRACE"] = "1"
	// The cache of registrations watches libc, which Go does not unmap through. It would
	// hand out registrations of pages that are gone, and keep closed keys alive.
	settings["FI_MR_CACHE_MAX_COUNT"] = "0"
	settings["FI_MR_CACHE_MONITOR"] = "disabled"
	if settings[sharedReceives] == "1" {
		settings[receiveBuffers] = cmp.Or(Getenv(receiveBuffers), "512") // the default would pin 64 MiB
	}
	return settings
}

// endpointSettings has all connections of an endpoint receive from one queue, unless the
// user has chosen. Otherwise the rxm layer over verbs, up to 2.6, posts a buffer again to
// a connection that it has freed when a peer leaves messages behind.
func endpointSettings() map[string]string {
	return map[string]string{sharedReceives: cmp.Or(Getenv(sharedReceives), "1")}
}

// applySettings holds the environment until restore, which puts back what was there.
func applySettings(settings func() map[string]string) (restore func()) {
	environment.Lock()
	before := map[string]*string{}
	for name, value := range settings() {
		before[name] = lookup(name)
		setenv(name, &value)
	}
	return func() {
		defer environment.Unlock()
		for name, value := range before {
			setenv(name, value)
		}
	}
}

// lookup returns nil for a variable that is not set.
func lookup(name string) *string {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	value := C.getenv(cName)
	if value == nil {
		return nil
	}
	return new(C.GoString(value))
}

// Getenv returns a variable as libfabric sees it.
func Getenv(name string) string { return *cmp.Or(lookup(name), new("")) }

// setenv unsets the variable for nil. It cannot fail for a constant name.
func setenv(name string, value *string) {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	if value == nil {
		C.unsetenv(cName)
		return
	}
	cValue := C.CString(*value)
	defer C.free(unsafe.Pointer(cValue))
	C.setenv(cName, cValue, 1)
}
