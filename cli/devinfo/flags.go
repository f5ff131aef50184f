package devinfo

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/cli/inventory"
)

// scope is the flags of every command that inspects the machine.
type scope struct {
	inventory.Options
	sysfsOnly bool
}

func (s *scope) declare(command *cobra.Command) {
	flags := command.Flags()
	flags.Var(cmdline.NewFlag(&s.Sysfs, "DIR", "", cmdline.Path), "sysfs", "read this folder, or a bundle, in place of /sys")
	flags.BoolVar(&s.sysfsOnly, "sysfs-only", false, "ask no driver, as for a tree that was saved elsewhere")
	flags.Var(cmdline.NewFlag(&s.Timeout, "TIME", "30s", parseTimeout), "timeout", "give up on a driver after this long")
}

func (s *scope) declareIgnore(command *cobra.Command) {
	command.Flags().Var(listFlag(&s.Ignore, "NAMES", cmdline.Text), "ignore", "count no problem of these kinds or places, such as throttle,mlx5_3")
}

func (s *scope) collect(command *cobra.Command, depth inventory.Depth) (*inventory.Machine, error) {
	s.Depth = depth
	s.Version, _, _ = strings.Cut(command.Root().Version, ",")
	if s.sysfsOnly {
		s.Depth = inventory.SysfsOnly
	}
	options, err := openSysfs(s.Options)
	if err != nil {
		return nil, err
	}
	m, err := inventory.Collect(command.Context(), options)
	if err != nil {
		return nil, cmdline.Usage("--sysfs: %w", errors.Unwrap(err))
	}
	return m, nil
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := input.Duration(text)
	if err != nil || timeout <= 0 {
		return 0, errors.New("want a positive time such as 30, 30s or 5m")
	}
	return timeout, nil
}

func parseBackend(text string) (string, error) {
	if name, found := backends.BackendNamed(text); found {
		return name, nil
	}
	if name, _ := backends.SplitLabel(text); name != "" {
		return "", fmt.Errorf("devinfo takes all devices of a backend; write %s", name)
	}
	return "", cmdline.WantOneOf(device.Backends())
}

// listFlag adds to the list each time it is given.
func listFlag[T any](target *[]T, placeholder string, parse func(string) (T, error)) *cmdline.Flag[[]T] {
	return cmdline.NewFlag(target, placeholder, "", func(text string) ([]T, error) {
		more, err := cmdline.ListOf(parse)(text)
		return append(*target, more...), err
	})
}
