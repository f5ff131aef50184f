//go:build cgo && maca

package maca

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/halyard/halyard/internal/dl"
	"github.com/halyard/halyard/internal/gpu"
)

// How the driver's version maps to releases of the SDK is not known, so none is refused.
var backend = gpu.New(gpu.Vendor{
	Name: Name, Library: library, Symbols: symbols, Errors: codes, Constants: constants,
	VisibleDevices: "MACA_VISIBLE_DEVICES",
})

// library is global because the shim, like MCCL, calls into it.
func library() dl.Search {
	return dl.Search{Variable: "HALYARD_MACA_LIBRARY", File: "libmcruntime.so", Folders: sdkFolders(), Global: true}
}

func sdkFolders() []string {
	root := cmp.Or(os.Getenv("MACA_PATH"), os.Getenv("MACA_HOME"), "/opt/maca")
	return []string{filepath.Join(root, "lib"), filepath.Join(root, "lib64")}
}
