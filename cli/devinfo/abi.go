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
	var backend, include string
	command := &cobra.Command{
		Use:   "abi",
		Short: "Check a backend against the headers of an installed SDK",
		Long: `Check every prototype, struct and number that a backend and its collective library
assume against the vendor's headers. It needs g++ and no card. The exit status is 1 if one is wrong.`,
		Example: "  devinfo abi --backend hip --include /opt/rocm/include",
		RunE: func(command *cobra.Command, _ []string) error {
			folders := filepath.SplitList(input.Clean(include))
			if backend == "" || len(folders) == 0 {
				return cmdline.Usage("name the backend with --backend, and the SDK's headers with --include")
			}
			for _, folder := range folders {
				if _, err := os.ReadDir(folder); err != nil {
					return err
				}
			}
			return checkABIs(command.Context(), command.OutOrStdout(), backend, folders)
		},
	}
	command.Flags().Var(cmdline.NewFlag(&backend, "B", "", parseBackend), "backend", "check this backend")
	command.Flags().StringVar(&include, "include", "", "look for headers in `DIRS`, which colons separate")
	cmdline.Suggest(command, "backend", device.Backends()...)
	return command
}

// checkABIs lets the collective library's header be missing, since that is often installed apart.
func checkABIs(ctx context.Context, out io.Writer, backend string, folders []string) error {
	drivers := driver.Registered()
	d := drivers[slices.IndexFunc(drivers, func(d driver.Driver) bool { return d.Name() == backend })]
	binder, binds := d.(driver.Binder)
	if !binds {
		_, why := d.Devices()
		return errors.Join(fmt.Errorf("backend %s declares no vendor's ABI", backend), why)
	}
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
