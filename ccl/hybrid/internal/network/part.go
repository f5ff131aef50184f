package network

import (
	"encoding/binary"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/simd"
)

// Part is a message, or some bytes of one. The two ends may cut a message differently.
type Part struct {
	Peer     int
	Channel  Channel
	Outgoing bool
	// Continues is set on all parts of a message but the first.
	Continues bool
	// Direct must be alike at both ends, and needs [Network.IsDirect]. The receiver then says
	// where each part goes, so that Data may lie in the stage at either end.
	Direct bool
	Data   device.Span

	// Signature and Length are compared with the other end's before any data is accepted.
	Signature uint64
	Length    int

	// Operand, unless it is empty, has what arrives reduced with it into Data, which it may be.
	Operand device.Span
	Type    simd.Type
	Op      simd.Op
}

// A header is the signature and the length.
const headerSize = 16

// operation is a part that has been posted.
type operation struct {
	Part
	conn conn
	// headerLeft and moved are how far it has come.
	headerLeft, moved int
	// carry is the start of a header or an element, whose rest has yet to arrive.
	carry   [headerSize]byte
	carried int
}

func (o *operation) left() int { return o.Data.Len() - o.moved }

func (o *operation) isDone() bool { return o.headerLeft == 0 && o.left() == 0 }

func (o *operation) reduces() bool { return o.Operand.Len() > 0 }

// rest returns the data that has not moved. It must be in host memory.
func (o *operation) rest() []byte {
	return unsafe.Slice((*byte)(o.Data.UnsafePointer()), o.Data.Len())[o.moved:]
}

func (o *operation) putHeader(into []byte) {
	binary.LittleEndian.PutUint64(into, o.Signature)
	binary.LittleEndian.PutUint64(into[8:], uint64(o.Length))
}

func (o *operation) checkHeader(header []byte) error {
	switch signature, length := binary.LittleEndian.Uint64(header), int(binary.LittleEndian.Uint64(header[8:])); {
	case length != o.Length:
		return errs.New(errs.ErrInvalidArgument, "expects %d bytes from rank %d, which sent %d", o.Length, o.Peer, length)
	case signature != o.Signature:
		return errs.New(errs.ErrInvalidArgument, "its call differs from that of rank %d, in kind, count, type, operator or root", o.Peer)
	default:
		return nil
	}
}

// absorb takes in what has arrived. It leaves a part of a header or of an element that it must reduce.
func (o *operation) absorb(arrived []byte) (taken int, err error) {
	if o.headerLeft > 0 {
		if len(arrived) < headerSize {
			return 0, nil
		}
		if err := o.checkHeader(arrived); err != nil {
			return 0, err
		}
		o.headerLeft, taken = 0, headerSize
	}
	data := arrived[taken:min(len(arrived), taken+o.left())]
	switch {
	case len(data) == 0:
	case o.reduces():
		count := len(data) / o.Type.Size()
		targets := [...]unsafe.Pointer{unsafe.Add(o.Data.UnsafePointer(), o.moved)}
		sources := [...]unsafe.Pointer{unsafe.Add(o.Operand.UnsafePointer(), o.moved), unsafe.Pointer(&data[0])}
		simd.Reduce(targets[:], sources[:], count, o.Type, o.Op, 0)
		data = data[:count*o.Type.Size()]
	default:
		copy(o.rest(), data)
	}
	o.moved += len(data)
	return taken + len(data), nil
}
