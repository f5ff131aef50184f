package devinfo

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cmdline"
	"github.com/halyard/halyard/internal/survey"
)

// scope is the flags of every command that surveys the machine.
type scope struct {
	survey.Options
	sysfsOnly bool
}

func (s *scope) declare(command *cobra.Command) {
	flags := command.Flags()
	flags.Var(cmdline.NewFlag(&s.Sysfs, "DIR", "", parsePath), "sysfs", "read this in place of /sys")
	flags.BoolVar(&s.sysfsOnly, "sysfs-only", false, "ask no driver, as for a tree that was saved elsewhere")
	flags.Var(cmdline.NewFlag(&s.Timeout, "TIME", "30s", parseTimeout), "timeout", "give up on a driver after this long")
}

func (s *scope) survey(command *cobra.Command, depth survey.Depth) (*survey.Machine, error) {
	if s.Depth = depth; s.sysfsOnly {
		s.Depth = survey.SysfsOnly
	}
	m, err := survey.Take(command.Context(), s.Options)
	if err != nil {
		return nil, cmdline.Usage("--sysfs: %w", errors.Unwrap(err))
	}
	return m, nil
}

// parsePath keeps a variable that is unset in a script from passing for no flag.
func parsePath(text string) (string, error) {
	if text == "" {
		return "", errors.New("want a path")
	}
	return text, nil
}

// listFlag takes known words with commas between, and adds to them each time it is given.
func listFlag[Word ~string](target *[]Word, placeholder string, known []Word) *cmdline.Flag[[]Word] {
	return cmdline.NewFlag(target, placeholder, "", func(text string) ([]Word, error) {
		words := *target
		for part := range strings.SplitSeq(text, ",") {
			word := Word(strings.TrimSpace(part))
			if !slices.Contains(known, word) {
				return nil, fmt.Errorf("%q is none of %v", word, known)
			}
			words = append(words, word)
		}
		return words, nil
	})
}
