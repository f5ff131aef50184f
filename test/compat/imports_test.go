package compat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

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
