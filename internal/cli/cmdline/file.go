package cmdline

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/halyard/halyard/internal/base/input"
)

// StandardOutput is the path that stands for standard output.
const StandardOutput = "-"

// WriteOutput replaces a file as a whole. A failure leaves it as it was.
func WriteOutput(stdout io.Writer, path, content string) error {
	if path == StandardOutput {
		_, err := io.WriteString(stdout, content)
		return err
	}
	if err := replaceFile(path, content); err != nil {
		return CannotWrite(path, err)
	}
	return nil
}

// CannotWrite drops the paths of package os, which may name a temporary file.
func CannotWrite(path string, err error) error {
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		err = cause
	}
	return fmt.Errorf("cannot write %s: %w", input.Brief(path), err)
}

// replaceFile lets a reader see the old content or the new, and nothing between. The
// temporary file's name starts with a dot, which node-feature-discovery skips.
func replaceFile(path, content string) error {
	mode := fs.FileMode(0o644)
	if old, err := os.Stat(path); err == nil {
		if !old.Mode().IsRegular() { // a pipe or /dev/null must stay what it is
			return os.WriteFile(path, []byte(content), mode)
		}
		mode = old.Mode().Perm()
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".halyard-")
	if err != nil {
		return err
	}
	_, err = temp.WriteString(content)
	err = errors.Join(err, temp.Chmod(mode), temp.Sync(), temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // the first failure is the one to report
	}
	return err
}
