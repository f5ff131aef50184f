package compat

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/cli/devinfo"
	"github.com/halyard/halyard/cli/halyard"
)

const module, repository = "github.com/halyard/halyard", "../.."

var extend = flag.Bool("extend", false, "add what is new to the lists in testdata")

var programs = map[string]func(){"devinfo": devinfo.Main, "halyard": halyard.Main}

// TestMain is one of the programs when it is started under that name.
func TestMain(m *testing.M) {
	if program := programs[os.Args[0]]; program != nil {
		program()
	}
	os.Exit(m.Run())
}

// holdsPromises compares today's features with a list, from which -extend takes nothing away.
func holdsPromises(t *testing.T, list string, features []string) {
	t.Helper()
	promised := strings.Split(strings.TrimSpace(read(t, "test/compat/testdata/"+list)), "\n")
	promised = slices.DeleteFunc(promised, func(line string) bool { return line == "" })
	assert.Empty(t, without(promised, features), "%s promises these, which are gone or changed", list)
	if added := without(features, promised); *extend {
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, added...))))
		require.NoError(t, os.WriteFile("testdata/"+list, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else {
		assert.Empty(t, added, "to promise these for good, run: go test ./test/compat -extend")
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(repository, path))
	require.NoError(t, err)
	return string(content)
}

// captures returns the pattern's first group, at each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

type listed struct {
	ImportPath, Name, Dir, Export    string
	Imports, Deps, GoFiles, CgoFiles []string
}

// short is the package's name in the docs.
func short(importPath string) string {
	if importPath == module {
		return "halyard"
	}
	return strings.TrimPrefix(importPath, module+"/")
}

func isPublic(importPath string) bool {
	return strings.HasPrefix(importPath, module) && !regexp.MustCompile(`/(internal|cmd|examples|test|tools)(/|$)`).MatchString(importPath)
}

func list(t *testing.T, arguments ...string) (packages []listed) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", append([]string{"list", "-json=ImportPath,Name,Dir,Export,Imports,Deps,GoFiles,CgoFiles"}, arguments...)...)
	command.Dir, command.Stderr = repository, t.Output()
	output, err := command.Output()
	require.NoError(t, err)
	for decoder := json.NewDecoder(strings.NewReader(string(output))); decoder.More(); {
		packages = append(packages, listed{})
		require.NoError(t, decoder.Decode(&packages[len(packages)-1]))
	}
	return packages
}

func listWithAllTags(t *testing.T, patterns ...string) []listed {
	t.Helper()
	return list(t, append([]string{"-tags", "gpu,nvml,ofi"}, patterns...)...)
}
