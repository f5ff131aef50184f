package device

import (
	"iter"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
)

// split cuts a copy where its host memory crosses the edge of a registration: a GPU's driver takes
// only a range that is registered throughout, or not at all.
func (d *Device) split(piece driver.Piece) iter.Seq[driver.Piece] {
	return func(yield func(driver.Piece) bool) {
		for rest := piece; rest.Size > 0; {
			head := rest
			head.Size = d.sizeToEdge(&rest)
			if !yield(head) || head.Size == rest.Size {
				return
			}
			rest = driver.Piece{Dst: rest.Dst.Add(head.Size), Src: rest.Src.Add(head.Size), Size: rest.Size - head.Size}
		}
	}
}

func (d *Device) sizeToEdge(piece *driver.Piece) int {
	var host unsafe.Pointer
	switch {
	case piece.Src.Device == 0 && piece.Dst.Host == nil:
		host = piece.Src.Host
	case piece.Dst.Device == 0 && piece.Src.Host == nil:
		host = piece.Dst.Host
	default:
		return piece.Size // the CPU makes the copy, or the device reaches both ends
	}
	return hostRanges.sizeToEdge(d.backend, uintptr(host), piece.Size)
}

func (d *Device) copyPiece(piece driver.Piece, on driver.Stream) error {
	for part := range d.split(piece) {
		if err := d.drv.Copy(part.Dst, part.Src, part.Size, on); err != nil {
			return err
		}
	}
	return nil
}

func (d *Device) appendPiece(pieces []driver.Piece, piece driver.Piece) []driver.Piece {
	for part := range d.split(piece) {
		pieces = append(pieces, part)
	}
	return pieces
}
