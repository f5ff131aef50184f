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
	if (!library) snprintf(why, size, "%s", dlerror() ?: "");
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
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// Library is an open library. It is never closed: drivers keep threads of their own.
type Library struct {
	Path   string
	handle C.uintptr_t
}

// Open returns an error of class ErrNotSupported if there is no such library, and
// of another if there is one that cannot be loaded.
func (s Search) Open() (*Library, error) { return s.OpenIf(func(*Library) error { return nil }) }

// IsNamed reports whether the variable names a file.
func (s Search) IsNamed() bool { return s.named() != "" }

func (s Search) named() string { return input.Clean(os.Getenv(s.Variable)) }

// OpenIf is Open for a name that several vendors use. It passes over each library for
// which accept fails, and returns the first such error if it finds no other.
func (s Search) OpenIf(accept func(*Library) error) (*Library, error) {
	if s.IsNamed() {
		return s.openNamed(accept)
	}
	for _, file := range s.Files {
		if library, _ := s.try(file, C.RTLD_NOLOAD); library != nil && accept(library) == nil {
			return library, nil
		}
	}
	folders := s.folders()
	var refusal, broken error
	for _, file := range s.Files {
		for _, folder := range slices.Concat([]string{""}, folders) {
			path := filepath.Join(folder, file)
			library, why := s.try(path, 0)
			if library != nil {
				err := accept(library)
				if err == nil {
					return library, nil
				}
				refusal = cmp.Or(refusal, err)
			} else if err := outOfDescriptors(why); err != nil {
				return nil, err
			} else if broken == nil && isThere(folder, file, why) {
				broken = errs.New(errs.ErrInvalidArgument, "%s is there but cannot be loaded: %s; install it again with what it needs, or name another in %s", file, why, s.Variable)
			}
		}
	}
	return nil, cmp.Or(broken, refusal, s.notFound(folders))
}

func (s Search) openNamed(accept func(*Library) error) (*Library, error) {
	library, why := s.try(s.named(), 0)
	if library == nil {
		return nil, cmp.Or(outOfDescriptors(why),
			errs.New(errs.ErrInvalidArgument, "%s names a library that cannot be loaded: %s; correct the variable, or unset it", s.Variable, why))
	}
	if err := accept(library); err != nil {
		return nil, err
	}
	return library, nil
}

// isThere tells a library that failed to load from one that does not exist.
func isThere(folder, file, why string) bool {
	if folder == "" {
		return !strings.HasPrefix(why, file+":")
	}
	_, err := os.Stat(filepath.Join(folder, file))
	return err == nil
}

func (s Search) notFound(folders []string) error {
	places := []string{"the loader's path"}
	for _, folder := range folders {
		places = append(places, input.Brief(folder))
	}
	return errs.New(errs.ErrNotSupported, "%s was not found (tried %s); install it, or name it in %s", strings.Join(s.Files, " or "), strings.Join(places, ", "), s.Variable)
}

// outOfDescriptors reads the loader's text, since dlopen does not set errno.
func outOfDescriptors(why string) error {
	if !strings.Contains(strings.ToLower(why), syscall.EMFILE.Error()) {
		return nil
	}
	return errs.New(errs.ErrOutOfMemory, "%s; raise the limit (ulimit -n)", why)
}

func (s Search) try(path string, flags C.int) (*Library, string) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	flags |= C.RTLD_NOW
	if s.Global {
		flags |= C.RTLD_GLOBAL
	}
	why := make([]C.char, len(path)+1024) // the cause follows the path
	handle := C.open_library(name, flags, &why[0], C.size_t(len(why)))
	if handle == 0 {
		return nil, input.Shorten(C.GoString(&why[0]), path)
	}
	return &Library{Path: cmp.Or(C.GoString(C.file_of(handle)), path), handle: handle}, ""
}

// Symbol returns the address of the symbol of exactly that name, or 0.
func (l *Library) Symbol(name string) uintptr {
	symbol := C.CString(name)
	defer C.free(unsafe.Pointer(symbol))
	return uintptr(C.find_symbol(l.handle, symbol))
}

// Load fills a cgo struct of function pointers, given each field's symbol. It leaves empty the fields
// whose symbol the library lacks, and returns the first such symbol in order of field, or "".
func (l *Library) Load(functions any, symbols map[string]string) (missing string) {
	for _, field := range slices.Sorted(maps.Keys(symbols)) {
		address := l.Symbol(symbols[field])
		if address == 0 {
			missing = cmp.Or(missing, symbols[field])
		}
		Store(functions, field, address)
	}
	return missing
}

// Store puts a function's address into the struct that functions points to. It panics if there is no such field.
func Store(functions any, field string, address uintptr) {
	// cgo puts an underscore before a field that is named like a Go keyword.
	value := reflect.ValueOf(functions).Elem().FieldByNameFunc(func(name string) bool { return name == field || name == "_"+field })
	if !value.IsValid() {
		panic("dl: there is no field " + field)
	}
	*(*uintptr)(value.Addr().UnsafePointer()) = address
}
