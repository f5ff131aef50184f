//go:build cgo

package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/halyard/halyard/device/dl"
)

// Spec describes one vendor's shim.
type Spec struct {
	Vendor         string // whose headers it needs
	Variable, File string // as in [dl.Search]
	Prefix         string // of its symbols
	Version        int    // what its number "version" must be
	Build          string // the command that builds it
}

// Shim is an opened shim, for one goroutine. Each of its numbers is a 64-bit symbol,
// which is absent if the SDK that it was built against has no such name.
type Shim struct {
	spec    Spec
	library *dl.Library
	err     error
	missing bool
}

// Open needs the vendor's runtime to be loaded. [Shim.Read] reports a failure.
func (spec Spec) Open() *Shim {
	search := dl.Search{Variable: spec.Variable, Files: []string{spec.File}}
	if program, err := os.Executable(); err == nil {
		search.Folders = []string{filepath.Dir(program), filepath.Join(filepath.Dir(program), "..", "lib")}
	}
	library, err := search.Open()
	s := &Shim{spec: spec, library: library, err: err}
	if err == nil && s.Number("version") != spec.Version {
		s.err = fmt.Errorf("%s has version %d, not %d", library.Path, s.Number("version"), spec.Version)
	}
	return s
}

// Read calls read, which looks up what one feature needs. It says why the feature must stay off, or returns "".
func (s *Shim) Read(read func(*Shim)) (off string) {
	if s.err != nil {
		return fmt.Sprintf("needs numbers from the headers of %s; run %s where the SDK is: %v", s.spec.Vendor, s.spec.Build, s.err)
	}
	s.missing = false
	read(s)
	if s.missing {
		return fmt.Sprintf("the SDK that %s was built against does not have it; run %s with a newer one", s.library.Path, s.spec.Build)
	}
	return ""
}

// Function returns the address of one of the shim's symbols, or 0.
func (s *Shim) Function(name string) uintptr {
	address := s.library.Symbol(s.spec.Prefix + name)
	s.missing = s.missing || address == 0
	return address
}

// Number returns one of the shim's numbers, or 0.
func (s *Shim) Number(name string) int {
	if address := s.Function(name); address != 0 {
		return int(*(*int64)(unsafe.Add(nil, address)))
	}
	return 0
}
