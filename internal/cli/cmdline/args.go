package cmdline

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/halyard/halyard/internal/base/input"
)

const takesProgram = "takes a program"

// TakeProgram leaves the command's first argument, and all that follows, as it was typed.
func TakeProgram(command *cobra.Command) {
	command.Flags().SetInterspersed(false)
	command.Annotations = map[string]string{takesProgram: "yes"}
}

// respell writes the names of commands and long flags as cobra knows them. People type
// -np for --np and --warmup-iters for --warmup_iters, and a script saved with CRLF ends
// its last word in a CR.
func respell(command *cobra.Command, typed []string) []string {
	args := append([]string{}, typed...) // cobra takes nil to mean os.Args
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		arg := args[i]
		if len(arg) > 1 && arg[0] == '-' {
			var takesNext bool
			args[i], takesNext = respellFlag(command, arg)
			if takesNext {
				i++
			}
			continue
		}
		if command.Annotations[takesProgram] != "" {
			break
		}
		subs := command.Commands()
		if at := slices.IndexFunc(subs, func(sub *cobra.Command) bool { return sub.Name() == input.Keyword(arg) }); at >= 0 {
			command, args[i] = subs[at], subs[at].Name()
		} else if arg != "" && input.Clean(arg) == "" { // the CR after a trailing space
			args = slices.Delete(args, i, i+1)
			i--
		}
	}
	return args
}

func respellFlag(command *cobra.Command, arg string) (spelt string, takesNext bool) {
	command.InitDefaultHelpFlag()
	typed, value, hasValue := strings.Cut(arg, "=")
	flags := command.Flags()
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	name, found := input.Find(names, typed)
	if !found {
		arg = input.Clean(arg)
		if len(arg) != len("-n") {
			return arg, false
		}
		flag := flags.ShorthandLookup(arg[1:])
		return arg, flag != nil && flag.NoOptDefVal == ""
	}
	if hasValue {
		return "--" + name + "=" + input.Clean(value), false
	}
	return "--" + name, flags.Lookup(name).NoOptDefVal == ""
}

// shortened cuts the arguments that cobra, pflag and package os repeat whole in an error.
func shortened(err error, args []string) string {
	var values []string
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		values = append(values, unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName())
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		values = append(values, invalid.GetValue())
	}
	// The longest go first, as a shorter one may be part of them.
	values = append(values, args...)
	slices.SortStableFunc(values, func(a, b string) int { return len(b) - len(a) })
	message := err.Error()
	if bad, ok := errors.AsType[*strconv.NumError](err); ok && bad.Func == "ParseBool" {
		message = strings.Replace(message, bad.Error(), "it takes no value, or else true or false", 1)
	}
	for _, value := range values {
		message = input.Shorten(message, value)
	}
	return message
}
