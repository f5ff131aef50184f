package capi

// extern char **environ;
import "C"

import (
	"os"
	"strings"
	"unsafe"
)

// refreshEnvironment makes Go see the variables that C sees. Go's copy is of those that the
// process began with, and misses what setenv has added since, even before dlopen.
func refreshEnvironment() {
	current := map[string]string{}
	for entry := C.environ; entry != nil && *entry != nil; entry = (**C.char)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		name, value, wellFormed := strings.Cut(C.GoString(*entry), "=")
		if _, repeated := current[name]; wellFormed && !repeated {
			current[name] = value
		}
	}
	// Go passes these two calls on to C, where they change nothing. Only a name that nobody
	// could look up makes them fail.
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, set := current[name]; !set {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range current {
		if known, set := os.LookupEnv(name); !set || known != value {
			_ = os.Setenv(name, value)
		}
	}
}
