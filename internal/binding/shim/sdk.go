//go:build cgo && maca

package shim

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/binding/dl"
)

// Runtime is global because the shim, like MCCL, calls into it.
func Runtime() dl.Search {
	return dl.Search{Variable: "HALYARD_MACA_LIBRARY", File: "libmcruntime.so", Folders: Folders(), Global: true}
}

// Folders returns where the SDK keeps its libraries.
func Folders() []string {
	root := cmp.Or(input.Clean(os.Getenv("MACA_PATH")), input.Clean(os.Getenv("MACA_HOME")), "/opt/maca")
	return []string{filepath.Join(root, "lib"), filepath.Join(root, "lib64")}
}
