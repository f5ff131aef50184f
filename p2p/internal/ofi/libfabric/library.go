//go:build cgo && ofi

package libfabric

/*
#include "fabric.h"
*/
import "C"

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/errs"
)

// Version is a version of libfabric.
type Version uint32

const (
	oldest     Version = 1<<16 | 17
	withDMABuf Version = 1<<16 | 20
)

func (v Version) String() string { return fmt.Sprintf("%d.%d", v>>16, v&0xffff) }

// Library is the loaded libfabric.
type Library struct {
	Version Version
	c       C.struct_hy_library
}

// Load opens the library, once for the process.
var Load = sync.OnceValues(func() (*Library, error) {
	defer applySettings(loadSettings)()
	file, err := dl.Search{Variable: "HALYARD_OFI_LIBRARY", Files: []string{"libfabric.so.1"}, Folders: []string{"/opt/amazon/efa/lib", "/opt/amazon/efa/lib64"}}.Open()
	if err != nil {
		return nil, err
	}
	l := new(Library)
	missing := file.Load(&l.c, map[string]string{
		"version": "fi_version", "getinfo": "fi_getinfo", "dupinfo": "fi_dupinfo",
		"freeinfo": "fi_freeinfo", "fabric": "fi_fabric", "strerror": "fi_strerror",
	})
	if missing != "" {
		return nil, errs.New(errs.ErrNotSupported, "%s is not libfabric, or lacks %s; name another in HALYARD_OFI_LIBRARY", file.Path, missing)
	}
	l.Version = Version(C.hy_version(&l.c))
	if l.Version < oldest {
		return nil, errs.New(errs.ErrNotSupported, "%s is libfabric %v; install %v or later, or name it in HALYARD_OFI_LIBRARY", file.Path, l.Version, oldest)
	}
	if catalog, err := l.Catalog(); err == nil { // the library starts at the first question
		catalog.Close()
	}
	return l, nil
})

// failure returns the error for a call's negative result, or nil.
func (l *Library) failure(call string, result C.int) error {
	if result >= 0 {
		return nil
	}
	code := -result
	err := &errs.Error{Code: int(code), Err: fmt.Errorf("%s: %s", call, C.GoString(C.hy_strerror(&l.c, code)))}
	if name := unix.ErrnoName(unix.Errno(code)); name != "" {
		err.Name = "FI_" + name
	}
	switch code {
	case C.FI_ENOMEM, C.FI_ENOSPC, C.FI_EMFILE:
		err.Class = errs.ErrOutOfMemory
	case C.FI_ENOSYS, C.FI_EOPNOTSUPP, C.FI_ENODATA:
		err.Class = errs.ErrNotSupported
	}
	return err
}
