package job

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// MaxData is the most that one call carries, in bytes, all ranks' data together.
const MaxData = 64 << 20

// The limits on a frame's header, and on its data.
const (
	maxHello = 4 << 10
	maxFrame = 2 * MaxData
)

// A frame is this header as a record, then the message's data, then its descriptors. The data is
// not in the JSON: every rank reads every rank's, so decoding it would dominate a large job's set-up.
type header[M any] struct {
	Message M      `json:"message"`
	Bytes   uint32 `json:"bytes,omitempty"`
	Files   uint32 `json:"files,omitempty"`
}

// hello is a rank's first message.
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
	// Starved says that the reason is the rank's own lack of memory or descriptors, and no other's delay.
	Starved bool `json:"starved,omitempty"`
	// Lost is the rank that Failure is about, in a withdrawal from the bootstrap of a [Group.Subgroup].
	Lost int `json:"lost,omitempty"`
	// AskAwaited asks which ranks the round waits for. It has no answer once that is over.
	AskAwaited bool `json:"ask_awaited,omitempty"`

	dropped bool // the hub had no room for its descriptor
}

// result ends a round. Round 0 is bootstrap. One with Admitted, Lost or Awaited set is
// only a notice, and the round goes on.
type result struct {
	// Admitted tells a rank that the hub has accepted its hello.
	Admitted bool `json:"admitted,omitempty"`
	// Lost names the first rank to go, in case rank 0 exits before the next call.
	Lost *int `json:"lost,omitempty"`
	// Awaited answers AskAwaited.
	Awaited string `json:"awaited,omitempty"`
	// Data is every rank's, packed, or empty if all are.
	Data []byte `json:"-"`
	// Senders has the rank that each descriptor of the frame came from.
	Senders []int            `json:"senders,omitempty"`
	Failure *remoteerr.Error `json:"failure,omitempty"`
	// Culprit is the rank that failed or, with no Failure, the rank that is gone.
	Culprit *int `json:"culprit,omitempty"`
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
		packed = packed[n:]
		if length > 0 {
			parcels[rank].Data, packed = packed[:length:length], packed[length:]
		}
	}
	return nil
}

// errDroppedFiles comes with a frame that arrived whole but for its descriptors.
var errDroppedFiles = errs.New(errs.ErrOutOfMemory, "no room for the descriptors that a rank sent: too many open files; raise the limit (ulimit -n)")

func send(conn net.Conn, message any, data []byte, files ...*os.File) error {
	frame, err := encode(message, data, len(files))
	if err != nil {
		return err
	}
	return sendFrame(conn, frame, files)
}

func encode(message any, data []byte, files int) ([]byte, error) {
	var frame bytes.Buffer
	err := netconn.WriteRecord(&frame, header[any]{Message: message, Bytes: uint32(len(data)), Files: uint32(files)})
	return append(frame.Bytes(), data...), err
}

// sendFrame needs a Unix socket if there are files.
func sendFrame(conn net.Conn, frame []byte, files []*os.File) error {
	if _, err := conn.Write(frame); err != nil || len(files) == 0 {
		return err
	}
	return sys.SendFiles(conn.(*net.UnixConn), files...)
}

// receive reads one frame of at most limit bytes of data and maxFiles descriptors.
func receive[M any](conn net.Conn, limit, maxFiles int) (m M, data []byte, files []*os.File, err error) {
	h, err := netconn.ReadRecord[header[M]](conn, limit)
	if err != nil {
		return m, nil, nil, err
	}
	local, isLocal := conn.(*net.UnixConn)
	if int(h.Bytes) > limit || int(h.Files) > maxFiles || h.Files > 0 && !isLocal {
		return m, nil, nil, invalid("a message of %d bytes and %d descriptors is over the limit", h.Bytes, h.Files)
	}
	data = make([]byte, h.Bytes)
	if _, err := io.ReadFull(conn, data); err != nil {
		return m, nil, nil, err
	}
	if h.Files > 0 {
		files, err = receiveFiles(local, int(h.Files))
	}
	return h.Message, data, files, err
}

func receiveFiles(conn *net.UnixConn, count int) (files []*os.File, err error) {
	socket, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	receiver := sys.NewFileReceiver(socket, 1) // more would read into the next frame
	for len(files) < count && err == nil {
		var batch []*os.File
		batch, err = receiver.Receive()
		files = append(files, batch...)
	}
	if err == nil && (len(files) != count || slices.Contains(files, nil)) {
		err = errDroppedFiles
	}
	if err != nil {
		sys.CloseFiles(files...)
		return nil, err
	}
	return files, nil
}
