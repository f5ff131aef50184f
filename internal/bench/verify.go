package bench

import (
	"bytes"
	"encoding/binary"

	"github.com/halyard/halyard/device"
)

// tileBytes bounds one copy to or from the device. It is a whole number of periods of any type.
const tileBytes = 32 * 8 * period

// verifier writes patterns to device memory and compares them with it, a tile at a time.
type verifier struct {
	device         *device.Device
	wanted, actual []byte
}

func newVerifier(dev *device.Device) verifier {
	return verifier{device: dev, wanted: make([]byte, tileBytes), actual: make([]byte, tileBytes)}
}

// load writes this rank's input, and poisons the output with the complement of what
// is expected there. In place, the input overwrites some or all of the poison.
func (v verifier) load(c *call, p pattern, expected []segment) error {
	for _, s := range expected {
		if err := v.write(c.recv, p, s, ^uint64(0)); err != nil {
			return err
		}
	}
	return v.write(c.send, p, segment{count: c.send.Len() / c.dataType.Size(), source: c.rank}, 0)
}

func (v verifier) write(buffer device.Span, p pattern, s segment, flip uint64) error {
	return v.eachTile(buffer, p, s, flip, func(span device.Span, wanted []byte) error {
		return v.device.Copy(span, device.SpanOf(wanted))
	})
}

// countWrong returns the number of elements of the output that are not as expected.
func (v verifier) countWrong(c *call, p pattern, expected []segment) (wrong int, err error) {
	for _, s := range expected {
		err := v.eachTile(c.recv, p, s, 0, func(span device.Span, wanted []byte) error {
			actual := v.actual[:len(wanted)]
			err := v.device.Copy(device.SpanOf(actual), span)
			if err == nil && !bytes.Equal(actual, wanted) {
				wrong += countDifferent(actual, wanted, p.dataType.Size(), p.tolerance())
			}
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return wrong, nil
}

// eachTile visits the segment of the buffer piece by piece, with the bytes that belong there.
func (v verifier) eachTile(buffer device.Span, p pattern, s segment, flip uint64, visit func(device.Span, []byte) error) error {
	size := p.dataType.Size()
	length := s.count * size
	tile := v.wanted[:min(length, tileBytes)]
	var element [8]byte
	for i := range min(s.count, period) {
		binary.LittleEndian.PutUint64(element[:], p.element(s.source, s.sourceOffset+i)^flip)
		copy(tile[i*size:], element[:size])
	}
	for filled := period * size; filled < len(tile); filled *= 2 {
		copy(tile[filled:], tile[:filled])
	}
	for done := 0; done < length; done += len(tile) {
		piece := tile[:min(len(tile), length-done)]
		if err := visit(buffer.Slice(s.offset*size+done, len(piece)), piece); err != nil {
			return err
		}
	}
	return nil
}

// countDifferent compares bit patterns, which for floats of one sign count units in the last place.
func countDifferent(actual, wanted []byte, size int, tolerance uint64) (different int) {
	for i := 0; i < len(wanted); i += size {
		var first, second [8]byte
		copy(first[:size], actual[i:])
		copy(second[:size], wanted[i:])
		a, b := binary.LittleEndian.Uint64(first[:]), binary.LittleEndian.Uint64(second[:])
		if max(a, b)-min(a, b) > tolerance {
			different++
		}
	}
	return different
}
