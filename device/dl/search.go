// Package dl opens vendors' libraries at run time, so that one binary starts on any
// machine, and lets them call Go. It is for those who write a backend. Without cgo it has only [Search].
package dl

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/halyard/halyard/internal/base/input"
)

// Search says where a library may be. In a folder, $NAME stands for a variable; if that is unset, the folder is left out.
type Search struct {
	// Variable, if it is set, names the one file to try.
	Variable string
	// Files are the library's names, the best first. One that the process has loaded comes before all.
	// Each is tried on the loader's path, and then in the places below, in order.
	Files []string
	// SDK lists where the SDK may be installed. Only the first that is not left out counts, with its lib and lib64.
	SDK     []string
	Folders []string
	// Python is the library's folder within site-packages. With it, the active Python and conda environments are tried.
	Python string
	// Global makes its symbols visible to libraries that are opened later.
	Global bool
}

func (s Search) folders() (folders []string) {
	if roots := expand(s.SDK...); len(roots) > 0 {
		folders = []string{filepath.Join(roots[0], "lib"), filepath.Join(roots[0], "lib64")}
	}
	folders = append(folders, expand(s.Folders...)...)
	if s.Python == "" {
		return folders
	}
	folders = slices.Concat(folders, s.wheels(expand("$VIRTUAL_ENV", "$CONDA_PREFIX")...), expand("$CONDA_PREFIX/lib"))
	// A container seldom activates its environment, and only puts it on the path.
	if python, err := exec.LookPath("python3"); err == nil {
		prefix := filepath.Dir(filepath.Dir(python))
		folders = append(folders, s.wheels(prefix, filepath.Join(prefix, "local"))...)
	}
	return append(folders, s.wheels(expand("$HOME/.local")...)...)
}

func expand(patterns ...string) (folders []string) {
	for _, pattern := range patterns {
		isSet := true
		folder := os.Expand(pattern, func(variable string) string {
			value := input.Clean(os.Getenv(variable))
			isSet = isSet && value != ""
			return value
		})
		if isSet {
			folders = append(folders, filepath.Clean(folder))
		}
	}
	return folders
}

// wheels returns where pip has put the library under those prefixes.
func (s Search) wheels(prefixes ...string) (folders []string) {
	for _, prefix := range prefixes {
		matches, _ := fs.Glob(os.DirFS(prefix), "lib/python3*/*-packages/"+s.Python) // a malformed pattern finds nothing
		for _, match := range matches {
			folders = append(folders, filepath.Join(prefix, match))
		}
	}
	return folders
}
