// Package sim lets tests run on the simulated GPU drivers and collective libraries, whose C
// sources are in the top-level folder sim. It also inspects them and injects faults.
package sim

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// installedVariable holds the libraries' folder, and tells child processes that it is ready.
const installedVariable = "HALYARD_SIM_DIR"

// A collective library keeps its state in the simulated driver of its backend.
var libraries = map[string]struct{ variable, file, backend string }{
	"cuda": {"HALYARD_CUDA_LIBRARY", "libcuda.so.1", "cuda"},
	"maca": {"HALYARD_MACA_LIBRARY", "libmcruntime.so", "maca"},
	"nccl": {"HALYARD_NCCL_LIBRARY", "libnccl.so.2", "cuda"},
	"mccl": {"HALYARD_MCCL_LIBRARY", "libmccl.so", "maca"},
}

// Install builds the simulators and points this process and its children at them. It does
// nothing if this process or an ancestor has done so, which keeps a child's own settings.
func Install() error {
	if os.Getenv(installedVariable) != "" {
		return nil
	}
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	if err := build(root); err != nil {
		return fmt.Errorf("building the simulators: %w", err)
	}
	dir := Dir()
	for _, library := range libraries {
		err = errors.Join(err, os.Setenv(library.variable, filepath.Join(dir, library.file)))
	}
	return errors.Join(err,
		os.Setenv("HALYARD_MACA_SHIM", filepath.Join(dir, "libhalyard_maca.so")),
		os.Unsetenv("CUDA_VISIBLE_DEVICES"),
		os.Unsetenv("CUDA_DEVICE_MAX_CONNECTIONS"),
		os.Unsetenv("MACA_VISIBLE_DEVICES"),
		os.Setenv(installedVariable, dir),
	)
}

// Dir returns the folder that Install builds into, or "" outside the module.
func Dir() string {
	if dir := os.Getenv(installedVariable); dir != "" {
		return dir
	}
	root, err := moduleRoot()
	if err != nil {
		return ""
	}
	return filepath.Join(root, "build", "sim")
}

func moduleRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "sim", "src")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the simulators can be built only from inside Halyard's source tree")
}

func build(root string) error {
	// go test runs packages side by side, and they would all write the same files.
	sources, err := os.Open(filepath.Join(root, "sim"))
	if err != nil {
		return err
	}
	defer sources.Close() //nolint:errcheck // it was only read; closing unlocks it
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(sources.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return err
	}
	for _, dir := range []string{sources.Name(), filepath.Join(root, "device", "maca", "shim")} {
		if err := noteAsInputs(dir); err != nil {
			return err
		}
	}
	command := exec.Command("make", "-s", "sim")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("make sim: %w\n%s", err, output)
	}
	return nil
}

// noteAsInputs reads every file under dir, since go test reuses a result until a file that
// the test opened has changed.
func noteAsInputs(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			_, err = os.ReadFile(path)
		}
		return err
	})
}
