// Package wire is every format that one engine sends to another: the handshake,
// frames, keys and metadata. Numbers are little-endian, and each length is checked
// against its limit before anything is allocated. See docs/internals/wire-format.md.
package wire

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/halyard/halyard/errs"
)

// Version is that of all the formats together.
const Version = 1

// The limits of a frame.
const (
	MaxRanges  = 4096
	MaxPayload = 4 << 20
	MaxNote    = 1 << 20
	// MaxEager is the longest message that may travel before it is matched.
	MaxEager = 32 << 10
	// MaxInline is the longest inline write.
	MaxInline = 4 << 10
	// MaxOffer is the longest offer in a message's envelope.
	MaxOffer = 1 << 10
	// MaxSize is beyond any region, and keeps sums from overflowing.
	MaxSize = 1 << 56
	// MaxRequests is how many requests may be unanswered on a lane.
	MaxRequests = 256
)

// HeaderSize is the size of a frame that has no ranges, signal, note or payload.
const HeaderSize = 24

const rangeSize = 24

var le = binary.LittleEndian

// Kind says what a frame asks for. Each but a Reply and a quiet frame is answered by one Reply, on its lane.
type Kind uint8

// The kinds of frame.
const (
	Reply    Kind = iota + 1 // the payload of a Read, or in Note an offer or an error
	Write                    // store the payload in Ranges, then signal and notify
	Read                     // send what Ranges hold
	Message                  // tagged Word; its bytes are Note, or are to be read from its one range
	Release                  // the message behind key Word is finished with; Note may say what failed
	Withdraw                 // drop the message behind key Word, if it is still unmatched
	Credit                   // Word more bytes of messages may be sent
	Borrow                   // offer direct access through key Word
	Recall                   // give up key Word
	Unmap                    // give up memory Word
	Admit                    // let the process in Note map memory Word; sent only if its offer asks for that
	Inline                   // store Note in its one range, if any, and then signal; always quiet
	Landed                   // Word inline writes have landed, and the sender is closing
	Stripe                   // may an extra link be dialled?
)

// ProcessSize is the size of an Admit's note.
const ProcessSize = 4

// NoKey is never issued. A Withdraw of it proposes to disconnect, and a failed reply agrees.
const NoKey = 0

// Flags qualify a Kind.
type Flags uint8

// The flags.
const (
	Failed   Flags = 1 << iota // Note is an error
	Signals                    // Signal is present
	Notifies                   // Note is a notification, even if empty
	Tagged                     // the message has a tag
	Lazy                       // the reply may wait for other frames to travel with
	Offered                    // the message's range can be read directly: Note is its key's offer, or empty if a Borrow must ask
	Quiet                      // the eager message or inline write gets no reply
)

// shapes says what each kind may carry.
var shapes = [...]struct {
	flags                 Flags
	ranges, note, payload int
}{
	Reply:   {flags: Failed, note: MaxNote, payload: MaxPayload},
	Write:   {flags: Signals | Notifies | Lazy, ranges: MaxRanges, note: MaxNote, payload: MaxPayload},
	Read:    {ranges: MaxRanges},
	Message: {flags: Tagged | Lazy | Offered | Quiet, ranges: 1, note: MaxEager},
	Release: {flags: Failed | Lazy, note: MaxNote},
	Admit:   {note: ProcessSize},
	Inline:  {flags: Signals | Quiet, ranges: 1, note: MaxInline},
	Stripe:  {},
}

// Range is bytes of the receiver's memory, named by a key and never by an address.
type Range struct{ Key, Offset, Len uint64 }

// Frame is a frame up to its payload, which follows it on the lane.
type Frame struct {
	Kind    Kind
	Flags   Flags
	ID      uint32 // below MaxRequests; a reply has that of its request
	Word    uint64
	Ranges  []Range
	Signal  Range // Len is what to add
	Note    []byte
	Payload int
}

// Append encodes the frame.
func (f *Frame) Append(b []byte) []byte {
	b = slices.Grow(b, HeaderSize+rangeSize*(len(f.Ranges)+1)+len(f.Note))
	b = le.AppendUint16(append(b, byte(f.Kind), byte(f.Flags)), uint16(len(f.Ranges)))
	b = le.AppendUint32(le.AppendUint32(le.AppendUint32(b, f.ID), uint32(len(f.Note))), uint32(f.Payload))
	b = le.AppendUint64(b, f.Word)
	for _, r := range f.Ranges {
		b = r.append(b)
	}
	if f.Flags&Signals != 0 {
		b = f.Signal.append(b)
	}
	return append(b, f.Note...)
}

// SetID changes the ID of an encoded frame.
func SetID(encoded []byte, id uint32) { le.PutUint32(encoded[4:], id) }

func (r Range) append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(b, r.Key), r.Offset), r.Len)
}

func rangeAt(b []byte) Range { return Range{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:])} }

// Offer is the note of the reply to a Borrow. Its parts are in the transport's own format.
type Offer struct {
	Memory []byte `json:"memory,omitempty"` // only with the first key into that memory
	Key    []byte `json:"key,omitempty"`
	// WhyNot says why the key, though sound, gives no direct access.
	WhyNot string `json:"why_not,omitempty"`
	// Scattered stands in for Key, so that an engine which does not know it uses frames.
	Scattered *ScatteredOffer `json:"scattered,omitempty"`
}

// ScatteredOffer is the offer of the memory around a key's ranges, and their [Scatter].
type ScatteredOffer struct {
	Around []byte `json:"around"`
	Ranges []byte `json:"ranges"`
}

// layout is the lengths in a header.
type layout struct{ ranges, table, note, payload int }

func checkHeader(b []byte) (layout, error) {
	kind := Kind(b[0])
	flags := Flags(b[1])
	id := le.Uint32(b[4:])
	l := layout{ranges: int(le.Uint16(b[2:])), note: int(le.Uint32(b[8:])), payload: int(le.Uint32(b[12:]))}
	if kind == 0 || int(kind) >= len(shapes) {
		return l, Malformed("there is no frame of kind %d", kind)
	}
	if shape := shapes[kind]; flags&^shape.flags != 0 || id >= MaxRequests || l.ranges > shape.ranges || l.note > shape.note || l.payload > shape.payload {
		return l, Malformed("a frame of kind %d cannot have flags %#x, id %d, %d ranges, a note of %d bytes and a payload of %d", kind, flags, id, l.ranges, l.note, l.payload)
	}
	l.table = l.ranges * rangeSize
	if flags&Signals != 0 {
		l.table += rangeSize
	}
	return l, nil
}

// Needed returns how many bytes it takes to finish the frame that b begins with, or to
// find it malformed.
func Needed(b []byte) int {
	if len(b) >= HeaderSize {
		if l, err := checkHeader(b); err == nil {
			return HeaderSize + l.table + l.note + l.payload
		}
	}
	return HeaderSize
}

// Decoder reads frames into room that it keeps.
type Decoder struct {
	frame Frame
	room  []byte
}

// Next reads a frame, which is valid until the next call. The caller reads the payload.
func (d *Decoder) Next(r io.Reader) (*Frame, error) {
	b, err := d.read(r, HeaderSize)
	if err != nil {
		return nil, err
	}
	l, err := checkHeader(b)
	if err != nil {
		return nil, err
	}
	f := &d.frame
	*f = Frame{Kind: Kind(b[0]), Flags: Flags(b[1]), ID: le.Uint32(b[4:]), Word: le.Uint64(b[16:]), Payload: l.payload, Ranges: slices.Grow(f.Ranges[:0], l.ranges)}
	b, err = d.read(r, l.table+l.note)
	if err != nil {
		return nil, err
	}
	for i := range l.ranges {
		f.Ranges = append(f.Ranges, rangeAt(b[i*rangeSize:]))
	}
	if f.Flags&Signals != 0 {
		f.Signal = rangeAt(b[l.table-rangeSize:])
	}
	f.Note = b[l.table:]
	return f, f.checkLengths()
}

func (d *Decoder) read(r io.Reader, n int) ([]byte, error) {
	d.room = slices.Grow(d.room[:0], n)[:n]
	_, err := io.ReadFull(r, d.room)
	return d.room, err
}

func (f *Frame) checkLengths() error {
	var total uint64
	for _, r := range f.Ranges {
		total += r.Len
		if r.Len > MaxSize || total > MaxSize {
			return Malformed("a range of %d bytes is longer than any memory", r.Len)
		}
	}
	switch {
	case f.Kind == Write && total != uint64(f.Payload):
		return Malformed("a write has ranges of %d bytes and a payload of %d", total, f.Payload)
	case f.Kind == Read && total > MaxPayload:
		return Malformed("a read of %d bytes is over the limit of %d for a frame", total, MaxPayload)
	case f.Flags&Offered != 0 && (len(f.Ranges) == 0 || len(f.Note) > MaxOffer):
		return Malformed("a message's offer has no range, or is over the limit of %d bytes", MaxOffer)
	case f.Kind == Message && f.Flags&Offered == 0 && len(f.Ranges) > 0 && len(f.Note) > 0:
		return Malformed("a message has both bytes and a range")
	case f.Kind == Inline && (total != uint64(len(f.Note)) || f.Flags&Quiet == 0):
		return Malformed("an inline write is not quiet, or has a range of %d bytes for %d", total, len(f.Note))
	case f.Kind == Message && f.Flags&Quiet != 0 && len(f.Ranges) > 0:
		return Malformed("a quiet message has a range")
	case f.Flags&Failed != 0 && f.Payload > 0:
		return Malformed("a refusal has a payload")
	default:
		return nil
	}
}

// Malformed returns the error for input that breaks a format.
func Malformed(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}
