package netconn

import (
	"encoding/binary"
	"encoding/json"
	"io"

	"github.com/halyard/halyard/errs"
)

// WriteRecord sends a little-endian 32-bit length and the record as JSON, in one Write.
// Version 1 of p2p's wire format fixes this layout.
func WriteRecord(w io.Writer, record any) error {
	body, err := json.Marshal(record)
	if err == nil {
		_, err = w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...))
	}
	return err
}

// ReadRecord reads a record of at most limit bytes, and nothing beyond it.
func ReadRecord[T any](r io.Reader, limit int) (record T, err error) {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return record, err
	}
	size := int(binary.LittleEndian.Uint32(length[:]))
	if size > limit {
		return record, errs.New(errs.ErrInvalidArgument, "a record of %d bytes is over the limit of %d", size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return record, err
	}
	if err := json.Unmarshal(body, &record); err != nil {
		return record, errs.New(errs.ErrInvalidArgument, "a record is malformed: %w", err)
	}
	return record, nil
}
