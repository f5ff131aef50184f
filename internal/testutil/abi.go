package testutil

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Refuted compiles each claim, a C++ expression, as an assertion after the header, and
// returns the false ones. The folders hold a vendor's headers.
func Refuted(t *testing.T, header string, claims []string, folders ...string) (wrong []string) {
	t.Helper()
	source := new(bytes.Buffer)
	for _, claim := range claims {
		fmt.Fprintf(source, "static_assert(%s, %q);\n", claim, claim)
	}
	args := []string{"-std=c++17", "-fsyntax-only", "-Wno-deprecated-declarations", "-include", header}
	for _, folder := range folders {
		args = append(args, "-isystem", folder)
	}
	compile := exec.CommandContext(t.Context(), "g++", append(args, "-xc++", "-")...)
	compile.Stdin, compile.Env = source, append(os.Environ(), "LC_ALL=C")
	output, err := compile.CombinedOutput()
	for _, match := range regexp.MustCompile(`error: (.*)`).FindAllStringSubmatch(string(output), -1) {
		claim, isAssertion := strings.CutPrefix(match[1], "static assertion failed: ")
		require.True(t, isAssertion, "%s", output)
		wrong = append(wrong, claim)
	}
	if wrong == nil {
		require.NoError(t, err, "%s", output)
	}
	return wrong
}
