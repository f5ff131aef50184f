//go:build cgo && cuda

package nccl

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/binding/dl"
)

func search() dl.Search {
	folders := slices.Concat(
		under(os.Getenv("NCCL_HOME"), "lib"), under(os.Getenv("CUDA_HOME"), "lib64"),
		[]string{"/usr/local/cuda/lib64", "/usr/local/lib"},
		wheels(os.Getenv("VIRTUAL_ENV")), wheels(os.Getenv("CONDA_PREFIX")), under(os.Getenv("CONDA_PREFIX"), "lib"))
	// A container seldom activates its environment, and only puts it on the path.
	if python, err := exec.LookPath("python3"); err == nil {
		prefix := filepath.Dir(filepath.Dir(python))
		folders = slices.Concat(folders, wheels(prefix), wheels(filepath.Join(prefix, "local")))
	}
	if home, err := os.UserHomeDir(); err == nil {
		folders = append(folders, wheels(filepath.Join(home, ".local"))...)
	}
	return dl.Search{Variable: "HALYARD_NCCL_LIBRARY", File: "libnccl.so.2", Folders: folders}
}

func under(root, folder string) []string {
	root = input.Clean(root)
	if root == "" {
		return nil
	}
	return []string{filepath.Join(root, folder)}
}

// wheels returns where pip has put NCCL under a prefix.
func wheels(prefix string) (folders []string) {
	prefix = input.Clean(prefix)
	if prefix == "" {
		return nil
	}
	matches, _ := fs.Glob(os.DirFS(prefix), "lib/python3*/*-packages/nvidia/nccl/lib") // the pattern is well formed
	for _, match := range matches {
		folders = append(folders, filepath.Join(prefix, match))
	}
	return folders
}
