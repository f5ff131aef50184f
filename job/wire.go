package job

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// MaxData is the most that one call carries, in bytes, all ranks' data together.
const MaxData = 64 << 20

// A frame is three little-endian 32-bit numbers: the lengths of its JSON body and of
// its data, and its count of descriptors. Then come the body, the data, and one byte
// for each batch of descriptors.
const (
	frameHeaderSize = 12
	filesPerBatch   = 250 // the kernel takes 253
	maxGreeting     = 4 << 10
	maxFrame        = 2 * MaxData
)

// hello is what a rank says on arrival.
type hello struct {
	Rank  int  `json:"rank"`
	Size  int  `json:"size"`
	Apart bool `json:"apart,omitempty"`
	// Host tells the rank 0 that runs the hub from a second one.
	Host bool `json:"host,omitempty"`
}

// request is a rank's part in a round, or its withdrawal from it.
type request struct {
	Round   uint64           `json:"round"`
	Step    string           `json:"step,omitempty"`
	Data    []byte           `json:"-"`
	Failure *remoteerr.Error `json:"failure,omitempty"`
	// GiveUp says why the rank will wait no longer.
	GiveUp string `json:"give_up,omitempty"`
	// AskAwaited asks whom the meeting waits for. It has no answer once the meeting is over.
	AskAwaited bool `json:"ask_awaited,omitempty"`

	dropped bool // the hub had no room for its descriptor
}

// verdict ends a round. Round 0 is the meeting itself.
type verdict struct {
	// Admitted ends nothing: it tells a newcomer that the meeting has taken it in.
	Admitted bool `json:"admitted,omitempty"`
	// Lost ends nothing either. It names the first rank to go, in case rank 0 follows before we ask.
	Lost *int `json:"lost,omitempty"`
	// Awaited ends nothing either. It answers AskAwaited.
	Awaited string `json:"awaited,omitempty"`
	// Data is every rank's, packed, or empty if all are.
	Data []byte `json:"-"`
	// Senders has the rank that each descriptor of the frame came from.
	Senders []int            `json:"senders,omitempty"`
	Failure *remoteerr.Error `json:"failure,omitempty"`
	// Culprit is the rank that failed or, with no Failure, the rank that is gone.
	Culprit *int `json:"culprit,omitempty"`
}

type message interface{ hello | request | verdict }

// dataOf returns the part of a message that travels beside its JSON. Every rank reads
// every rank's, so decoding it would take a large job most of its set-up.
func dataOf[M message](m *M) *[]byte {
	switch m := any(m).(type) {
	case *request:
		return &m.Data
	case *verdict:
		return &m.Data
	default:
		return new([]byte)
	}
}

func pack(packed, data []byte) []byte {
	return append(binary.AppendUvarint(packed, uint64(len(data))), data...)
}

func unpack(packed []byte, parcels []Parcel) error {
	for rank := 0; rank < len(parcels) && len(packed) > 0; rank++ {
		length, n := binary.Uvarint(packed)
		if n <= 0 || length > uint64(len(packed)-n) {
			return invalid("the data of rank %d is malformed", rank)
		}
		if packed = packed[n:]; length > 0 {
			parcels[rank].Data, packed = packed[:length:length], packed[length:]
		}
	}
	return nil
}

// errDroppedFiles comes with a frame that arrived whole but for its descriptors.
var errDroppedFiles = errs.New(errs.ErrOutOfMemory, "no room for the descriptors that a rank sent; raise the limit on open files (ulimit -n)")

func send[M message](conn net.Conn, m M, files ...*os.File) error {
	frame, err := encode(m, len(files))
	if err != nil {
		return err
	}
	return sendFrame(conn, frame, files)
}

func encode[M message](m M, files int) ([]byte, error) {
	body, err := json.Marshal(m)
	data, le := *dataOf(&m), binary.LittleEndian
	header := le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, uint32(len(body))), uint32(len(data))), uint32(files))
	return slices.Concat(header, body, data), err
}

// sendFrame needs files that nobody else may close meanwhile, and a Unix socket for them.
func sendFrame(conn net.Conn, frame []byte, files []*os.File) error {
	defer runtime.KeepAlive(files)
	if _, err := conn.Write(frame); err != nil {
		return err
	}
	for batch := range slices.Chunk(files, filesPerBatch) {
		fds := make([]int, len(batch))
		for i, file := range batch {
			if err := sys.WithFD(file, func(fd int) error { fds[i] = fd; return nil }); err != nil {
				return err
			}
		}
		if err := sendRights(conn.(*net.UnixConn), unix.UnixRights(fds...)); err != nil {
			return err
		}
	}
	return nil
}

// sendRights waits out the kernel's limit on one user's descriptors in flight,
// which clears as the other ranks read.
func sendRights(conn *net.UnixConn, rights []byte) error {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		_, _, err := conn.WriteMsgUnix([]byte{0}, rights, nil)
		if !errors.Is(err, unix.ETOOMANYREFS) || time.Now().After(deadline) {
			return err
		}
	}
}

// receive reads one frame of at most limit bytes and maxFiles descriptors.
func receive[M message](conn net.Conn, limit, maxFiles int) (m M, files []*os.File, err error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return m, nil, err
	}
	field := func(i int) int { return int(binary.LittleEndian.Uint32(header[4*i:])) }
	bodyLength, length, count := field(0), field(0)+field(1), field(2)
	local, isLocal := conn.(*net.UnixConn)
	if length > limit || count > maxFiles || count > 0 && !isLocal {
		return m, nil, invalid("a message of %d bytes and %d descriptors is over the limit", length, count)
	}
	frame := make([]byte, length)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return m, nil, err
	}
	if err := json.Unmarshal(frame[:bodyLength], &m); err != nil {
		return m, nil, invalid("a message is malformed: %w", err)
	}
	*dataOf(&m) = frame[bodyLength:]
	files, err = receiveFiles(local, count)
	return m, files, err
}

func receiveFiles(conn *net.UnixConn, count int) (files []*os.File, err error) {
	for left := count; left > 0 && err == nil; left -= filesPerBatch {
		control := make([]byte, unix.CmsgSpace(4*filesPerBatch))
		var length int
		_, length, _, _, err = conn.ReadMsgUnix(make([]byte, 1), control)
		// What cannot be parsed shows below, as descriptors that are missing.
		messages, _ := unix.ParseSocketControlMessage(control[:max(length, 0)])
		for i := range messages {
			fds, _ := unix.ParseUnixRights(&messages[i])
			for _, fd := range fds {
				files = append(files, os.NewFile(uintptr(fd), "received descriptor"))
			}
		}
	}
	if err == nil && len(files) != count {
		err = errDroppedFiles
	}
	if err != nil {
		sys.CloseFiles(files...)
		return nil, err
	}
	return files, nil
}
