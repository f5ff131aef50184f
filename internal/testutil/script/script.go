// Package script is what the commands' script tests share.
package script

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
)

// Main is [testscript.Main].
func Main(m *testing.M, programs map[string]func()) {
	// The race detector otherwise sleeps a second in every process that exits.
	if err := os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	testscript.Main(m, programs)
}

// Params runs the scripts in testdata, with two more commands.
//
// "exits STATUS PROGRAM..." runs a program and demands that exit status.
// "refuses PATTERN ARGUMENT..." demands that the program under test answer with bad
// usage, in one line that matches.
//
// ${CR} is a carriage return.
func Params(program string) testscript.Params {
	refuses := func(ts *testscript.TestScript, _ bool, args []string) {
		exits(ts, false, append([]string{"2", program}, args[1:]...))
		line := regexp.MustCompile(`^` + program + `[^\n]*` + args[0] + `[^\n]*\n$`)
		if !line.MatchString(ts.ReadFile("stderr")) || ts.ReadFile("stdout") != "" {
			ts.Fatalf("want no output but one line of error that matches %#q", args[0])
		}
	}
	return testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup:               func(env *testscript.Env) error { env.Setenv("CR", "\r"); return nil },
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "refuses": refuses},
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		status = failure.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// QuotesLittle runs each line with 100 KB in place of LONG, and demands that all it prints
// hold no more than 200 bytes of that in a row. A line may start with variables.
func QuotesLittle(t *testing.T, lines ...string) {
	for _, line := range lines {
		t.Run(line, func(t *testing.T) {
			words := strings.Fields(strings.ReplaceAll(line, "LONG", strings.Repeat("q", 100_000)))
			output, _ := exec.CommandContext(t.Context(), "env", words...).CombinedOutput() // devinfo reports some, and succeeds
			unwrapped := strings.Join(strings.Fields(string(output)), "")
			assert.Contains(t, unwrapped, `qq"...(1000`)
			assert.NotContains(t, unwrapped, strings.Repeat("q", 201))
		})
	}
}
