//go:build cgo && gpu

package gpu_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/borrowed"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/testutil"
)

func TestACardOfAnotherMakerIsRefusedWhateverItsLibraryIsCalled(t *testing.T) {
	for name, c := range map[string]struct{ class, vendor, version, refusal string }{
		"a maker with a backend": {"0x120000", "0x1e3e", "10020", "not from NVIDIA; name it in HALYARD_COREX_LIBRARY, for backend corex"},
		"an unknown maker":       {"0x030200", "0xabcd", "13020", "drives a card of PCI vendor abcd"},
		"the right maker":        {"0x030200", "0x10de", "13020", ""},
		"a guest's own VGA":      {"0x030000", "0x1234", "13020", ""},
	} {
		t.Run(name, func(t *testing.T) {
			if !testutil.Apart(t, "HALYARD_SIM_DRIVER_VERSION="+c.version) {
				return
			}
			*gpu.PCIDevices = t.TempDir()
			card := filepath.Join(*gpu.PCIDevices, "5c01:a0:00.0")
			require.NoError(t, errors.Join(os.Mkdir(card, 0o755),
				os.WriteFile(card+"/class", []byte(c.class+"\n"), 0o644), os.WriteFile(card+"/vendor", []byte(c.vendor+"\n"), 0o644)))
			infos, err := device.List("cuda")
			if c.refusal == "" {
				require.NoError(t, err)
				assert.Equal(t, filepath.Base(card), infos[0].BusID.String())
				return
			}
			require.ErrorContains(t, err, c.refusal)
			assert.NotErrorIs(t, err, errs.ErrNotSupported, "a job must not go on with the CPU")
		})
	}
}
