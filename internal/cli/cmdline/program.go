package cmdline

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/base/input"
)

const module = "github.com/halyard/halyard"

// Program gives a command that users install --version and shell completion.
func Program(root *cobra.Command) *cobra.Command {
	build, _ := debug.ReadBuildInfo()
	root.Version = version(cmp.Or(build, new(debug.BuildInfo)))
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.Flags().Bool("version", false, "print the version and the build tags")
	root.AddCommand(newCompletionCommand(root))
	// Cobra's own answer to an unknown topic repeats it whole, with status 0.
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"}) // it has just been added
	help.Args = func(_ *cobra.Command, topic []string) error {
		_, _, err := root.Find(topic)
		return err
	}
	return root
}

// version is Halyard's own, also in a vendor's program.
func version(build *debug.BuildInfo) string {
	number, tags := "(devel)", "none"
	for _, m := range append([]*debug.Module{&build.Main}, build.Deps...) {
		if m.Path == module {
			number = cmp.Or(cmp.Or(m.Replace, m).Version, number)
		}
	}
	for _, setting := range build.Settings {
		if setting.Key == "-tags" {
			tags = setting.Value
		}
	}
	if slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
		tags += ", without cgo"
	}
	return fmt.Sprintf("%s, %s %s/%s, tags: %s", number, runtime.Version(), runtime.GOOS, runtime.GOARCH, tags)
}

func newCompletionCommand(root *cobra.Command) *cobra.Command {
	scripts := map[string]func(io.Writer) error{
		"bash": func(w io.Writer) error { return root.GenBashCompletionV2(w, true) },
		"fish": func(w io.Writer) error { return root.GenFishCompletion(w, true) },
		"zsh":  root.GenZshCompletion,
	}
	shells := slices.Sorted(maps.Keys(scripts))
	return &cobra.Command{
		Use:   "completion " + strings.Join(shells, "|"),
		Short: "Print a script that completes commands in a shell",
		Example: fmt.Sprintf(`  source <(%[1]s completion bash)
  %[1]s completion zsh > "${fpath[1]}/_%[1]s"
  %[1]s completion fish > ~/.config/fish/completions/%[1]s.fish`, root.Name()),
		ValidArgs: shells,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 || scripts[input.Keyword(args[0])] == nil {
				return Usage("name one shell: %w", WantOneOf(shells))
			}
			return scripts[input.Keyword(args[0])](command.OutOrStdout())
		},
	}
}

// Suggest completes a flag with these words. After a comma it offers them again.
func Suggest[Word ~string](command *cobra.Command, flag string, words ...Word) {
	err := command.RegisterFlagCompletionFunc(flag, func(_ *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		for _, word := range words {
			if offer := typed[:strings.LastIndex(typed, ",")+1] + string(word); strings.HasPrefix(offer, typed) {
				offers = append(offers, offer)
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	})
	if err != nil {
		panic("cmdline: " + err.Error())
	}
}
