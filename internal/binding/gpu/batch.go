//go:build cgo && (cuda || maca)

package gpu

import (
	"cmp"

	"github.com/halyard/halyard/device/driver"
)

// CopyBatchNow waits after a failure too, since some of the pieces may have been queued.
func (d *device) CopyBatchNow(pieces []driver.Piece) error {
	return cmp.Or(d.CopyBatch(pieces, d.own), d.finish())
}
