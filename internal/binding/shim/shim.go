//go:build cgo && maca

package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/halyard/halyard/internal/binding/dl"
)

const shimVersion = 1

// Shim is libhalyard_maca.so. Each of its numbers is a 64-bit symbol, which is
// absent if the SDK that it was built against has no such name.
type Shim struct {
	library *dl.Library
	err     error
	lacks   bool
}

// OpenShim leaves it to [Shim.Read] to tell of a failure. The runtime must be loaded.
func OpenShim() *Shim {
	search := dl.Search{Variable: "HALYARD_MACA_SHIM", File: "libhalyard_maca.so"}
	if program, err := os.Executable(); err == nil {
		search.Folders = []string{filepath.Dir(program), filepath.Join(filepath.Dir(program), "..", "lib")}
	}
	s := new(Shim)
	if s.library, s.err = search.Open(); s.err == nil {
		if version := s.Number("version"); version != shimVersion {
			s.err = fmt.Errorf("%s has version %d, not %d", s.library.Path, version, shimVersion)
		}
	}
	return s
}

// Read lets one feature take what it needs, and says why it must stay off, or returns "".
func (s *Shim) Read(take func(*Shim)) (off string) {
	if s.err != nil {
		return fmt.Sprintf("needs numbers from MetaX's headers; run make maca-shim where the SDK is: %v", s.err)
	}
	s.lacks = false
	if take(s); s.lacks {
		return fmt.Sprintf("the SDK that %s was built against does not have it; run make maca-shim with a newer one", s.library.Path)
	}
	return ""
}

// Function returns the address of one of the shim's symbols, or 0.
func (s *Shim) Function(name string) uintptr {
	address := s.library.Symbol("halyard_maca_" + name)
	s.lacks = s.lacks || address == 0
	return address
}

// Number returns one of the shim's numbers, or 0.
func (s *Shim) Number(name string) int {
	if address := s.Function(name); address != 0 {
		return int(*(*int64)(unsafe.Add(nil, address)))
	}
	return 0
}
