package workload

import (
	"bytes"
	"encoding/binary"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// tileBytes bounds one copy to or from the device. It is a whole number of periods of any type.
const tileBytes = 32 * 8 * period

// Verifier writes patterns to device memory and compares them with it, a tile at a time.
// All ranks must load the same calls in the same order.
type Verifier struct {
	device         *device.Device
	wanted, actual []byte
	loads          uint64
}

// NewVerifier makes a verifier for memory that the device can copy.
func NewVerifier(dev *device.Device) *Verifier {
	return &Verifier{device: dev, wanted: make([]byte, tileBytes), actual: make([]byte, tileBytes)}
}

// Load writes fresh input for this rank, and poisons the output with the complement of
// what is expected there. In place, the input overwrites some or all of the poison.
func (v *Verifier) Load(c *Call) error {
	v.loads++
	c.pattern = pattern{dataType: c.Type, op: c.Op, ranks: c.ranks, extreme: c.Extreme, seed: v.loads}
	if !c.Collective.reduces {
		c.pattern.op = ccl.Max // its inputs differ on every rank, at every position
	}
	for _, s := range c.Collective.expect(c) {
		if err := v.write(c.Recv, c.pattern, s, ^uint64(0)); err != nil {
			return err
		}
	}
	return v.write(c.Send, c.pattern, c.input(), 0)
}

func (c *Call) input() segment { return segment{count: c.Send.Len() / c.Type.Size(), source: c.rank} }

func (v *Verifier) write(buffer device.Span, p pattern, s segment, flip uint64) error {
	return v.eachTile(buffer, p, s, flip, func(span device.Span, wanted []byte) error {
		return v.device.Copy(span, device.SpanOf(wanted))
	})
}

// CountWrong returns the number of elements of the output that are not as expected.
func (v *Verifier) CountWrong(c *Call) (int, error) {
	return v.compare(c.Recv, c.pattern, c.pattern.tolerance(), c.Collective.expect(c)...)
}

// CountChanged returns the number of elements of the input that are not as loaded.
func (v *Verifier) CountChanged(c *Call) (int, error) {
	return v.compare(c.Send, c.pattern, 0, c.input())
}

func (v *Verifier) compare(buffer device.Span, p pattern, tolerance uint64, expected ...segment) (wrong int, err error) {
	for _, s := range expected {
		err := v.eachTile(buffer, p, s, 0, func(span device.Span, wanted []byte) error {
			different, err := v.compareTile(span, wanted, p.dataType.Size(), tolerance)
			wrong += different
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return wrong, nil
}

// eachTile visits the segment of the buffer piece by piece, with the bytes that belong there.
func (v *Verifier) eachTile(buffer device.Span, p pattern, s segment, flip uint64, visit func(device.Span, []byte) error) error {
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

// compareTile counts the elements that differ. It compares bit patterns, which for floats
// of one sign count units in the last place.
func (v *Verifier) compareTile(span device.Span, wanted []byte, size int, tolerance uint64) (different int, err error) {
	actual := v.actual[:len(wanted)]
	if err := v.device.Copy(device.SpanOf(actual), span); err != nil || bytes.Equal(actual, wanted) {
		return 0, err
	}
	for i := 0; i < len(wanted); i += size {
		var first, second [8]byte
		copy(first[:size], actual[i:])
		copy(second[:size], wanted[i:])
		a, b := binary.LittleEndian.Uint64(first[:]), binary.LittleEndian.Uint64(second[:])
		if max(a, b)-min(a, b) > tolerance {
			different++
		}
	}
	return different, nil
}
