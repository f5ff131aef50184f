// Command mainjob is make run: a verified, timed all-reduce on the best that this
// machine has. It must be built with the tags of the halyard program that it is given.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	_ "github.com/halyard/halyard" // every backend and collective library
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

func main() {
	cmdline.Main(&cobra.Command{
		Use:     "mainjob HALYARD",
		Short:   "Run an all-reduce on the best that this machine has",
		Example: "  go run ./tools/mainjob bin/halyard",
		Args:    cobra.ExactArgs(1),
		RunE:    func(_ *cobra.Command, args []string) error { return run(args[0]) },
	})
}

func run(halyard string) error {
	path, err := exec.LookPath(halyard)
	if err != nil {
		return err
	}
	gpus, err := countGPUs()
	if err != nil {
		return err
	}
	chosen := choose(gpus, ccl.Libraries())
	command := append([]string{halyard}, chosen.arguments()...)
	fmt.Printf("%s\n%s\n\n", cmdline.Printable(chosen.String()), strings.Join(command, " "))
	return fmt.Errorf("cannot start %s: %w", path, syscall.Exec(path, command, os.Environ()))
}

// countGPUs fails on a broken backend, which must not pass for a machine without GPUs.
func countGPUs() (found []gpus, err error) {
	for _, backend := range device.Backends() {
		if backend == host.Name {
			continue
		}
		infos, err := device.List(backend)
		if err != nil && !errors.Is(err, errs.ErrNotSupported) {
			return nil, err
		}
		found = append(found, gpus{backend, len(infos)})
	}
	return found, nil
}
