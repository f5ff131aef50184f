//go:build cgo && gpu && integration

package vendors

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/internal/testutil"
)

func TestASimulatedLibraryMayNumberItsOwnReleases(t *testing.T) {
	const header = `#define BACKEND "own"
#define DIALECT DRIVER_API
#define PREFIX ow
#define LIBRARY "libown.so"
#define CCL_PREFIX occl
#define CCL_LIBRARY "liboccl.so"
#define CCL .own_version = 10400
`
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(folder+"/sim.h", []byte(header), 0o644))
	require.NoError(t, command(t, nil, "make", "-s", "-C", "sim", "VENDOR="+folder+"/sim.h", "OUT="+folder).Run())
	in := func(file string) dl.Search {
		return dl.Search{Variable: "UNSET", Files: []string{file}, Folders: []string{folder}}
	}
	library := testutil.Must(nccllike.New(nccllike.Vendor{
		Name: "occl", Prefix: "occl", Library: in("liboccl.so"),
		Devices:  cudalike.New(cudalike.Vendor{Name: "own", Dialect: cudalike.DriverAPI, Prefix: "ow", Library: in("libown.so")}),
		Features: map[nccllike.Feature]int{driver.CapMemAlloc: 10400, driver.CapRegister: 10500},
	}).Probe())(t)
	assert.Equal(t, "1.4.0", library.Version)
	assert.True(t, library.Capabilities[driver.CapMemAlloc].Supported)
	assert.Equal(t, "needs OCCL 1.5.0 or later, and 1.4.0 is loaded", library.Capabilities[driver.CapRegister].Reason)
}
