//go:build cgo && ofi

package p2p_test

import (
	"testing"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func init() { ofiRemedy = "HALYARD_OFI_LIBRARY" }

func TestAnotherLibraryIsNotTakenForLibfabric(t *testing.T) {
	if testutil.Apart(t, "HALYARD_OFI_LIBRARY=libm.so.6") {
		testutil.Refused(t, testutil.Failure(p2p.Open(p2p.Options{Transport: p2p.OFI})), errs.ErrNotSupported, "is not libfabric")
	}
}
