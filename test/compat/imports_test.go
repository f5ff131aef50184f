package compat

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// layers is the import order, lowest first. A package imports only from earlier rows, and
// from its own entry where that is a whole tree, written as folder/... An entry folder/* has the
// packages right under the folder that no other names.
var layers = [][]string{
	{"errs"},
	{"internal/base/..."},

	// Devices and jobs, which know nothing of each other.
	{"device/driver", "device/dl", "internal/cluster/launchenv", "internal/cluster/inline", "internal/cluster/remoteerr"},
	{"internal/binding/absent", "internal/binding/claims", "internal/binding/shim", "internal/binding/trial", "internal/cluster/netconn"},
	{"internal/binding/gpu", "internal/cluster/health"},
	{"device", "device/cudalike", "device/driverkit", "device/host"},
	{"device/*"}, // the vendors
	{"job", "topo", "internal/backends", "internal/cluster/streamq"},

	// Memory that is shared or moved between ranks.
	{"p2p/...", "internal/cluster/health/board"},
	{"symmem", "internal/cluster/peers"},

	// One-sided access and collectives.
	{"rma", "ccl/driver"},
	{"internal/binding/absentccl", "internal/cluster/recorder", "internal/cluster/streamq/callq"},
	{"ccl", "internal/binding/average"},
	{"ccl/host", "ccl/hybrid/...", "internal/binding/gpuccl"},
	{"ccl/nccllike"},
	{"ccl/*"}, // the vendors

	// The entry points of the library, and the conformance suite.
	{"internal/backends/all"},
	{"halyard", "internal/verify/..."},
	{"capi/...", "conformance/...", "plugins/..."},

	// Commands, and what only development uses.
	{"internal/cli/..."},
	{"cli/..."},
	{"cmd/...", "examples/...", "tools/...", "internal/testutil/..."},
	{"test/..."},
}

// layerOf returns the entry of a package and its row, which is -1 if it has none.
func layerOf(name string) (entry string, row int) {
	for row, entries := range layers {
		for _, entry := range entries {
			folder, isTree := strings.CutSuffix(entry, "/...")
			if name == folder || isTree && strings.HasPrefix(name, folder+"/") {
				return entry, row
			}
		}
	}
	entry = path.Dir(name) + "/*"
	return entry, slices.IndexFunc(layers, func(entries []string) bool { return slices.Contains(entries, entry) })
}

func TestAPackageImportsOnlyFromLowerLayers(t *testing.T) {
	var used []string
	for _, p := range slices.Concat(list(t, "./..."), listWithAllTags(t, "./...")) {
		name := short(p.ImportPath)
		entry, row := layerOf(name)
		if row < 0 {
			t.Errorf("%s has no place in the import order: add it to layers in test/compat/imports_test.go, "+
				"in a row after all that it imports and before all that import it", name)
			continue
		}
		used = append(used, entry)
		for _, imported := range p.Imports {
			if other, otherRow := layerOf(short(imported)); strings.HasPrefix(imported, module) && other != entry && otherRow >= row {
				t.Errorf("%s imports %s, which is not in an earlier row of layers in test/compat/imports_test.go", name, short(imported))
			}
		}
	}
	assert.Empty(t, without(slices.Concat(layers...), used), "these entries of layers match no package")
}

func TestTheLibraryLinksNoOtherModuleButSys(t *testing.T) {
	for _, p := range listWithAllTags(t, ".", "./device/...", "./p2p", "./rma", "./topo", "./capi/...") {
		for _, dependency := range p.Deps {
			host, _, _ := strings.Cut(dependency, "/")
			if strings.Contains(host, ".") && !strings.HasPrefix(dependency, module) {
				assert.Regexp(t, `^golang\.org/x/sys/`, dependency, "%s depends on it", p.ImportPath)
			}
		}
	}
}
