// Package abi checks what a binding assumes against a vendor's headers, with the C++ compiler.
package abi

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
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
	// Without macro tracking, an error is on the line of its claim.
	args := []string{"-std=c++17", "-fsyntax-only", "-w", "-ftrack-macro-expansion=0", "-xc++", "-"}
	for _, define := range abi.Defines {
		args = append(args, "-D"+define)
	}
	for _, folder := range folders {
		args = append(args, "-isystem", folder)
	}
	compile := exec.CommandContext(ctx, "g++", args...)
	compile.Stdin, compile.Env = strings.NewReader(source(abi)), append(os.Environ(), "LC_ALL=C")
	output, err := compile.CombinedOutput()
	if match := missingHeader.FindSubmatch(output); match != nil {
		return Report{}, errs.New(errs.ErrNotSupported, "there is no %s in %s", match[1], strings.Join(folders, " or "))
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
		return Report{}, errors.Join(fmt.Errorf("running g++: %w", err), errors.New(string(output)))
	}
	return sortClaims(abi.Claims, faults), nil
}

func source(abi driver.ABI) string {
	var text strings.Builder
	text.WriteString(comparisons + "#line 1 \"headers\"\n")
	for _, header := range abi.Headers {
		fmt.Fprintf(&text, "#include <%s>\n", header)
	}
	text.WriteString("#line 1 \"declarations\"\n" + abi.Declarations + "\n#line 1 \"claims\"\n")
	for _, claim := range abi.Claims {
		fmt.Fprintf(&text, "static_assert(%s);\n", claim.Expression)
	}
	return text.String()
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
