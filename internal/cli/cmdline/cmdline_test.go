package cmdline

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
)

type chosenError struct{}

func (chosenError) Error() string { return "its own" }

func (chosenError) ExitStatus() int { return 42 }

func TestRunTurnsErrorsIntoOneLineAndAStatus(t *testing.T) {
	const hint = " (see 'tool --help')\n"
	for name, c := range map[string]struct {
		args   []string
		result error
		status int
		stderr string
	}{
		"done":         {nil, nil, Done, ""},
		"failed":       {nil, errors.Join(errors.New("one"), errors.New("two\x1b[2J")), Failed, `tool: one; two\x1b[2J` + "\n"},
		"usage":        {nil, Usage("no %s", "way"), BadUsage, "tool: no way" + hint},
		"own status":   {nil, fmt.Errorf("wrapped: %w", chosenError{}), 42, "tool: wrapped: its own\n"},
		"unknown flag": {[]string{"--what"}, nil, BadUsage, "tool: unknown flag: --what" + hint},
		"argument":     {[]string{"more"}, nil, BadUsage, `tool: unexpected argument "more"` + hint},
		"bad value":    {[]string{"--level=4"}, nil, BadUsage, `tool: invalid argument "4" for "--level" flag: want a whole number from 1 to 3` + hint},
	} {
		t.Run(name, func(t *testing.T) {
			var stderr strings.Builder
			root := &cobra.Command{Use: "tool", Args: NoArgs, RunE: func(*cobra.Command, []string) error { return c.result }}
			root.Flags().Var(NewFlag(new(int), "N", "2", Between(1, 3)), "level", "")
			root.SetErr(&stderr)
			assert.Equal(t, c.status, Run(root, c.args))
			assert.Equal(t, c.stderr, stderr.String())
		})
	}
}

func TestPath(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	for text, want := range map[string]string{"-": "-", "./-x": "./-x", "~": "/home/me", "~/logs": "/home/me/logs", "~logs": "~logs", "": "", "--": "", "-json": ""} {
		path, err := Path(text)
		assert.Equal(t, want, path)
		assert.Equal(t, want == "", err != nil, text)
	}
}

func TestPrintable(t *testing.T) {
	assert.Equal(t, `曦云 C500 "it's" \`, Printable(`曦云 C500 "it's" \`))
	assert.Equal(t, `a\tb\r\n\x00\u009b\u202e`+"\ufffd", Printable("a\tb\r\n\x00\u009b\u202e\xff"))
}
