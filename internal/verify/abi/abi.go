// Package abi checks what a binding assumes against a vendor's headers, with the C++ compiler.
package abi

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

//go:embed compare.hpp
var comparisons string

// Report sorts the claims.
type Report struct {
	Confirmed int
	// Wrong has the false claims, and those that are not optional and use a name that the headers lack.
	Wrong []string
	// Absent has the optional claims that use such a name.
	Absent []string
}

var (
	diagnostic    = regexp.MustCompile(`(?m)^(.*?):(\d+):\d+: (?:fatal )?error: (.*)`)
	missingName   = regexp.MustCompile(`was not declared|has not been declared|has no member named|does not name a type`)
	missingHeader = regexp.MustCompile(`(?m)^headers:.* error: (.*): No such file`)
)

// Check compiles each claim as an assertion. Its error has the class ErrNotSupported if the folders lack one of the headers.
func Check(ctx context.Context, abi driver.ABI, folders ...string) (Report, error) {
	if len(abi.Headers) == 0 {
		return Report{}, errs.New(errs.ErrNotSupported, "its table names no header")
	}
	// The compiler would go on to its own folders, where another release may be.
	if !slices.ContainsFunc(folders, func(folder string) bool { _, err := os.Stat(filepath.Join(folder, abi.Headers[0])); return err == nil }) {
		return Report{}, notIn(folders, abi.Headers[0])
	}
	var assertions strings.Builder
	for _, claim := range abi.Claims {
		fmt.Fprintf(&assertions, "static_assert(%s);\n", claim.Expression)
	}
	// Without macro tracking, an error is on the line of its claim.
	output, err := compile(ctx, abi, folders, assertions.String(), "-fsyntax-only", "-ftrack-macro-expansion=0")
	if match := missingHeader.FindSubmatch(output); match != nil {
		return Report{}, notIn(folders, string(match[1]))
	}
	faults := map[int]string{} // the first of each claim
	for _, match := range diagnostic.FindAllStringSubmatch(string(output), -1) {
		line, _ := strconv.Atoi(match[2]) // it is digits
		if match[1] != "claims" {
			return Report{}, fmt.Errorf("the headers do not compile: %s", match[0])
		}
		if faults[line-1] == "" {
			faults[line-1] = match[3]
		}
	}
	if err != nil && len(faults) == 0 {
		return Report{}, fmt.Errorf("running g++: %w\n%s", err, output)
	}
	return sortClaims(abi.Claims, faults), nil
}

func notIn(folders []string, header string) error {
	return errs.New(errs.ErrNotSupported, "there is no %s in %s", header, strings.Join(folders, " or "))
}

// BuildShim writes the binding's shim into a folder, and returns its path.
func BuildShim(ctx context.Context, abi driver.ABI, into string, folders ...string) (string, error) {
	path := filepath.Join(into, abi.ShimFile)
	if output, err := compile(ctx, abi, folders, abi.ShimSource, "-shared", "-fPIC", "-o", path); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", path, err, output)
	}
	return path, nil
}

// compile gives the compiler the headers, the declarations and then the body, each under a name of its own.
func compile(ctx context.Context, abi driver.ABI, folders []string, body string, options ...string) ([]byte, error) {
	args := append([]string{"-std=c++17", "-w", "-xc++", "-"}, options...)
	for _, define := range abi.Defines {
		args = append(args, "-D"+define)
	}
	for _, folder := range folders {
		args = append(args, "-I", folder) // with -isystem, /usr/include would break C++'s own headers
	}
	source := comparisons + "#line 1 \"headers\"\n#include <" + strings.Join(abi.Headers, ">\n#include <") + ">\n"
	source += "#line 1 \"declarations\"\n" + abi.Declarations + "\n#line 1 \"claims\"\n" + body
	command := exec.CommandContext(ctx, "g++", args...)
	command.Stdin, command.Env = strings.NewReader(source), append(os.Environ(), "LC_ALL=C")
	return command.CombinedOutput()
}

func sortClaims(claims []driver.Claim, faults map[int]string) (r Report) {
	for i, claim := range claims {
		switch fault := faults[i]; {
		case fault == "":
			r.Confirmed++
		case strings.HasPrefix(fault, "static assertion failed"):
			r.Wrong = append(r.Wrong, claim.Expression)
		case claim.Optional && missingName.MatchString(fault):
			r.Absent = append(r.Absent, claim.Expression)
		default:
			r.Wrong = append(r.Wrong, claim.Expression+": "+fault)
		}
	}
	return r
}
