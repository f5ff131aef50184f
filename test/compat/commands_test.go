package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheCommandsAndTheirFlags(t *testing.T) {
	var features []string
	for name := range programs {
		features = append(features, flagsOf(t, name)...)
	}
	holdsPromises(t, "commands.txt", features)
}

func flagsOf(t *testing.T, words ...string) []string {
	self, err := os.Executable()
	require.NoError(t, err)
	help, err := (&exec.Cmd{Path: self, Args: slices.Concat(words, []string{"--help"})}).Output()
	require.NoError(t, err)
	command := strings.Join(words, " ")
	features := []string{command}
	for _, flag := range captures(`(?m)^ +((?:-\w, )?--[\w-]+)`, string(help)) {
		features = append(features, command+" "+flag)
	}
	for _, section := range captures(`(?s)Available Commands:\n(.*?)\n\n`, string(help)) {
		for _, sub := range captures(`(?m)^  (\S+)`, section) {
			features = append(features, flagsOf(t, append(slices.Clone(words), sub)...)...)
		}
	}
	return features
}

// What the programs link is the product. The C library reads no variable that they do not.
func TestTheVariables(t *testing.T) {
	var used []string
	for _, p := range listWithAllTags(t, "-deps", "./cmd/...", "./capi") {
		for _, file := range slices.Concat(p.GoFiles, p.CgoFiles) {
			if strings.HasPrefix(p.ImportPath, module) {
				source, err := os.ReadFile(filepath.Join(p.Dir, file))
				require.NoError(t, err)
				used = append(used, captures(`"(HALYARD_[A-Z_]+)["=]`, string(source))...)
			}
		}
	}
	used = append(used, captures(`"(HALYARD_[A-Z_]+)"`, read(t, "python/halyard/pytorch/_group.py"))...)
	const name = "`(HALYARD_[A-Z_]+)[`=]"
	page := read(t, "docs/variables.md")
	assert.Empty(t, without(used, captures(name, page)), "docs/variables.md lacks these")
	assert.Empty(t, without(captures(name, page), used), "docs/variables.md names these, which the product does not read")
	public, _, _ := strings.Cut(page, "## Internal")
	holdsPromises(t, "variables.txt", captures(name, public))
}
