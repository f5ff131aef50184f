//go:build cgo

package dl

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// dlerror belongs to the thread, so it is read in the same crossing.
static uintptr_t open_library(const char *path, int flags, char *why, size_t size) {
	void *library = dlopen(path, flags);
	if (!library) snprintf(why, size, "%s", dlerror());
	return (uintptr_t)library;
}

static const char *file_of(uintptr_t library) {
	struct link_map *map;
	return dlinfo((void *)library, RTLD_DI_LINKMAP, &map) ? "" : map->l_name;
}

static uintptr_t find_symbol(uintptr_t library, const char *name) { return (uintptr_t)dlsym((void *)library, name); }
*/
import "C"

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// Search says where a library may be.
type Search struct {
	// Variable, if it is set, names the one file to try.
	Variable string
	// File is tried on the loader's path, and then in each of Folders.
	File    string
	Folders []string
	// Global makes its symbols visible to libraries that are opened later.
	Global bool
	// Refuse, if set, says why a library of the right name is the wrong one, or returns "".
	Refuse func(*Library) string
}

// Library is an open library. It is never closed: drivers keep threads of their own.
type Library struct {
	Path   string
	handle C.uintptr_t
}

// Open returns an error of class ErrNotSupported if there is no such library, and
// of another if there is one that cannot be loaded.
func (s Search) Open() (*Library, error) {
	if path := input.Clean(os.Getenv(s.Variable)); path != "" {
		library, why := s.try(path)
		if err := outOfDescriptors(why); err != nil {
			return nil, err
		}
		if library == nil {
			return nil, errs.New(errs.ErrInvalidArgument, "%s names a library that cannot be loaded: %s; correct the variable, or unset it", s.Variable, why)
		}
		return library, nil
	}
	paths, places := []string{s.File}, []string{"the loader's path"}
	for _, folder := range s.Folders {
		paths, places = append(paths, filepath.Join(folder, s.File)), append(places, input.Brief(folder))
	}
	var broken string
	for _, path := range paths {
		library, why := s.try(path)
		if library != nil {
			return library, nil
		}
		if err := outOfDescriptors(why); err != nil {
			return nil, err
		}
		if _, err := os.Stat(path); broken == "" && (path != s.File && err == nil || path == s.File && !strings.HasPrefix(why, s.File+":")) {
			broken = why
		}
	}
	if broken != "" {
		return nil, errs.New(errs.ErrInvalidArgument, "%s is there but cannot be loaded: %s; install it again with what it needs, or name another in %s", s.File, broken, s.Variable)
	}
	return nil, errs.New(errs.ErrNotSupported, "%s was not found (tried %s); install it, or name it in %s", s.File, strings.Join(places, ", "), s.Variable)
}

// outOfDescriptors reads the loader's text, since dlopen does not set errno.
func outOfDescriptors(why string) error {
	if !strings.Contains(strings.ToLower(why), syscall.EMFILE.Error()) {
		return nil
	}
	return errs.New(errs.ErrOutOfMemory, "%s; raise the limit (ulimit -n)", why)
}

func (s Search) try(path string) (*Library, string) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	flags := C.int(C.RTLD_NOW)
	if s.Global {
		flags |= C.RTLD_GLOBAL
	}
	why := make([]C.char, len(path)+1024) // the cause follows the path
	handle := C.open_library(name, flags, &why[0], C.size_t(len(why)))
	if handle == 0 {
		return nil, input.Shorten(C.GoString(&why[0]), path)
	}
	library := &Library{Path: cmp.Or(C.GoString(C.file_of(handle)), path), handle: handle}
	if s.Refuse != nil {
		if reason := s.Refuse(library); reason != "" {
			return nil, input.Brief(library.Path) + " " + reason
		}
	}
	return library, ""
}

// Symbol returns the address of the symbol of exactly that name, or 0.
func (l *Library) Symbol(name string) uintptr {
	symbol := C.CString(name)
	defer C.free(unsafe.Pointer(symbol))
	return uintptr(C.find_symbol(l.handle, symbol))
}
