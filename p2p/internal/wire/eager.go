package wire

// PutEager is [Frame.Append] for an eager message with ID 0, into enough room. It returns the frame's size.
func PutEager(room []byte, flags Flags, word uint64, note []byte) int {
	header := (*[HeaderSize]byte)(room)
	le.PutUint64(header[:], uint64(Message)|uint64(flags)<<8)
	le.PutUint64(header[8:], uint64(len(note)))
	le.PutUint64(header[16:], word)
	return HeaderSize + copy(room[HeaderSize:], note)
}

// ParseEager returns the fields of the eager message that b begins with, whose note stays in b. The note is nil
// unless there is a whole and sound one. It reads each field once, so b may be in shared memory.
func ParseEager(b []byte) (flags Flags, id uint32, word uint64, note []byte) {
	if len(b) < HeaderSize {
		return 0, 0, 0, nil
	}
	const free = uint32(Tagged|Lazy|Quiet) << 8
	shape, id, lengths := le.Uint32(b), le.Uint32(b[4:]), le.Uint64(b[8:])
	if shape&^free != uint32(Message) || id >= MaxRequests || lengths > uint64(min(MaxEager, len(b)-HeaderSize)) {
		return 0, 0, 0, nil
	}
	return Flags(shape >> 8), id, le.Uint64(b[16:]), b[HeaderSize:][:lengths]
}
