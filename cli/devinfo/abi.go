package devinfo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/verify/abi"
)

func newABICommand() *cobra.Command {
	var backend, include, shim string
	command := &cobra.Command{
		Use:   "abi",
		Short: "Check a backend against the headers of an installed SDK",
		Long: `Check every prototype, struct and number that a backend and its collective library
assume against the vendor's headers. It needs g++ and no card. The exit status is 1 if one is wrong.`,
		Example: "  devinfo abi --backend hip --include /opt/rocm/include",
		RunE: func(command *cobra.Command, _ []string) error {
			folders := slices.DeleteFunc(filepath.SplitList(input.Clean(include)), func(folder string) bool { return folder == "" })
			if backend == "" || len(folders) == 0 {
				return cmdline.Usage("name the backend with --backend, and the SDK's headers with --include")
			}
			for _, folder := range folders {
				if _, err := os.ReadDir(folder); err != nil {
					return err
				}
			}
			binder, err := binderOf(backend)
			if err != nil {
				return err
			}
			if shim != "" && binder.ABI().ShimFile == "" {
				return cmdline.Usage("backend %s has no shim that is built from its table", backend)
			}
			if err := checkABIs(command.Context(), command.OutOrStdout(), backend, binder, folders); err != nil || shim == "" {
				return err
			}
			path, err := abi.BuildShim(command.Context(), binder.ABI(), shim, folders...)
			if err == nil {
				_, err = fmt.Fprintln(command.OutOrStdout(), "wrote", path)
			}
			return err
		},
	}
	command.Flags().Var(cmdline.NewFlag(&backend, "B", "", parseBackend), "backend", "check this backend")
	command.Flags().StringVar(&include, "include", "", "look for headers in `DIRS`, which colons separate")
	command.Flags().StringVar(&shim, "shim", "", "if all is right, build the backend's shim into `DIR`")
	cmdline.Suggest(command, "backend", device.Backends()...)
	return command
}

func binderOf(backend string) (driver.Binder, error) {
	drivers := driver.Registered()
	d := drivers[slices.IndexFunc(drivers, func(d driver.Driver) bool { return d.Name() == backend })]
	if binder, binds := d.(driver.Binder); binds {
		return binder, nil
	}
	_, why := d.Devices()
	return nil, errors.Join(fmt.Errorf("backend %s declares no vendor's ABI", backend), why)
}

// checkABIs lets the collective library's header be missing, since that is often installed apart.
func checkABIs(ctx context.Context, out io.Writer, backend string, binder driver.Binder, folders []string) error {
	failure := checkABI(ctx, out, backend, binder, folders)
	for _, library := range ccldriver.Registered() {
		if binder, binds := library.(driver.Binder); binds && library.Backend() == backend {
			err := checkABI(ctx, out, library.Name(), binder, folders)
			if errors.Is(err, errs.ErrNotSupported) {
				_, err = fmt.Fprintf(out, "%v, so it is not checked\n", err)
			}
			failure = errors.Join(failure, err)
		}
	}
	return failure
}

func checkABI(ctx context.Context, out io.Writer, name string, binder driver.Binder, folders []string) error {
	report, err := abi.Check(ctx, binder.ABI(), folders...)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %d confirmed, %d wrong, %d not in these headers\n", name, report.Confirmed, len(report.Wrong), len(report.Absent))
	for _, claim := range report.Wrong {
		fmt.Fprintln(&text, "  WRONG ", claim)
	}
	for _, claim := range report.Absent {
		fmt.Fprintln(&text, "  absent", claim)
	}
	_, err = io.WriteString(out, text.String())
	if len(report.Wrong) > 0 {
		return errors.Join(err, fmt.Errorf("%s disagrees with the headers", name))
	}
	return err
}
