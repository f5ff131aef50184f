// Package cmdline is what all of Halyard's commands share: exit statuses, errors of
// one line, checked flags, and text that is safe to print.
package cmdline

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/base/input"
)

// The exit statuses.
const (
	Done     = 0
	Failed   = 1
	BadUsage = 2
)

// statusError is an error that chooses the exit status.
type statusError interface {
	error
	ExitStatus() int
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func (usageError) ExitStatus() int { return BadUsage }

// Usage returns an error, formatted as by [fmt.Errorf], that exits with [BadUsage].
func Usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs the command on the process's arguments, and exits.
func Main(root *cobra.Command) { os.Exit(Run(root, os.Args[1:])) }

// Run runs the command, prints its error if there is one, and returns the exit
// status. That is [Failed] unless the error has an ExitStatus method.
func Run(root *cobra.Command, args []string) int {
	accepted := false
	root.PersistentPreRun = func(*cobra.Command, []string) { accepted = true }
	root.SilenceErrors, root.SilenceUsage = true, true
	root.CompletionOptions.DisableDefaultCmd = true
	args = respell(root, args)
	root.SetArgs(args)
	command, err := root.ExecuteC()
	if err == nil {
		return Done
	}
	if !accepted {
		err = usageError{err}
	}
	message := oneLine(shortened(err, args))
	if errors.As(err, new(usageError)) {
		message += fmt.Sprintf(" (see '%s --help')", command.CommandPath())
	}
	fmt.Fprintf(root.ErrOrStderr(), "%s: %s\n", command.CommandPath(), message)
	if chosen, ok := errors.AsType[statusError](err); ok {
		return chosen.ExitStatus()
	}
	return Failed
}

// NoArgs is [cobra.NoArgs] for a command that has no subcommands to be mistaken for.
func NoArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %s", input.Quote(args[0]))
	}
	return nil
}

// oneLine flattens joined errors and cobra's suggestions.
func oneLine(text string) string {
	text = strings.ReplaceAll(strings.TrimSpace(text), "\n\t", " ")
	return Printable(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }), "; "))
}
