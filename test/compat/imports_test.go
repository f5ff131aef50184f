package compat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPackageImportsOnlyFromTheRowsAboveItsOwn(t *testing.T) {
	rows := map[string]int{}
	for row, cell := range captures("(?m)^\\| (`[^|]*`) \\|", read(t, "docs/architecture.md")) {
		for _, name := range captures("`([^`]*)`", cell) {
			rows[name] = row
		}
	}
	for _, p := range listWithAllTags(t, "./...") {
		if !isPublic(p.ImportPath) || !assert.Contains(t, rows, short(p.ImportPath), "docs/architecture.md lacks a row") {
			continue
		}
		for _, dependency := range p.Deps {
			if isPublic(dependency) {
				assert.Less(t, rows[short(dependency)], rows[short(p.ImportPath)], "%s depends on %s", p.ImportPath, dependency)
			}
		}
	}
}

func TestTheLibraryLinksNoOtherModuleButSys(t *testing.T) {
	for _, p := range listWithAllTags(t, ".", "./device/...", "./p2p", "./rma", "./topo", "./capi") {
		for _, dependency := range p.Deps {
			host, _, _ := strings.Cut(dependency, "/")
			if strings.Contains(host, ".") && !strings.HasPrefix(dependency, module) {
				assert.Regexp(t, `^golang\.org/x/sys/`, dependency, "%s depends on it", p.ImportPath)
			}
		}
	}
}
