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
	"slices"

	"golang.org/x/sys/unix"
)

// installedVariable holds the libraries' folder, and tells child processes that it is ready.
const installedVariable = "HALYARD_SIM_DIR"

// Install builds the simulators, and points this process and its children at those of cuda, maca
// and the named backends. It leaves alone what this process or an ancestor has installed, which
// keeps a child's own settings.
func Install(names ...string) error {
	first := os.Getenv(installedVariable) == ""
	var wanted []backend
	for _, b := range backends {
		if first && b.always {
			wanted = append(wanted, b)
		}
	}
	for _, name := range names {
		b, err := find(name)
		if err != nil {
			return err
		}
		if _, set := os.LookupEnv(b.driver.variable); !b.always && (first || !set) {
			wanted = append(wanted, b)
		}
	}
	if first {
		if err := build(); err != nil {
			return fmt.Errorf("building the simulators: %w", err)
		}
	}
	dir := Dir()
	var err error
	for _, b := range wanted {
		for _, f := range b.files() {
			err = errors.Join(err, os.Setenv(f.variable, filepath.Join(dir, f.path)))
		}
		for _, variable := range slices.Concat(b.visible, b.cleared) {
			// Later, a list of devices is a child's own setting.
			if first || os.Getenv(variable) == "" {
				err = errors.Join(err, os.Unsetenv(variable))
			}
		}
	}
	return errors.Join(err, os.Setenv(installedVariable, dir))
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

func build() error {
	root, err := moduleRoot()
	if err != nil {
		return err
	}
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
