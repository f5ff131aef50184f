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
	"github.com/halyard/halyard/internal/remote"
	"github.com/halyard/halyard/internal/sys"
)

// A frame is two little-endian 32-bit numbers, the length of its JSON body and its
// count of descriptors; the body; and one byte for each batch of descriptors.
const (
	protocolVersion = 1
	frameHeaderSize = 8
	filesPerBatch   = 250 // the kernel takes 253
	maxGreeting     = 4 << 10
	maxFrame        = 2 * MaxData

	// MaxData is the most that one call carries, in bytes, all ranks' data together.
	MaxData = 64 << 20
)

// hello is what a rank says on arrival.
type hello struct {
	Version int    `json:"version"`
	Proof   []byte `json:"proof"`
	Rank    int    `json:"rank"`
	Size    int    `json:"size"`
}

// request is a rank's part in a round, or its withdrawal from it.
type request struct {
	Round   uint64        `json:"round"`
	Step    string        `json:"step,omitempty"`
	Data    []byte        `json:"data,omitempty"`
	Failure *remote.Error `json:"failure,omitempty"`
	// GiveUp says why the rank will wait no longer.
	GiveUp string `json:"give_up,omitempty"`

	dropped bool // the hub had no room for its descriptor
}

// verdict ends a round. Round 0 is the meeting itself.
type verdict struct {
	// Admitted ends nothing: it tells a newcomer that the meeting has taken it in.
	Admitted bool     `json:"admitted,omitempty"`
	Data     [][]byte `json:"data,omitempty"`
	// Senders has the rank that each descriptor of the frame came from.
	Senders []int         `json:"senders,omitempty"`
	Failure *remote.Error `json:"failure,omitempty"`
	// Culprit is the rank that failed or, with no Failure, the rank that is gone.
	Culprit *int `json:"culprit,omitempty"`
}

type message interface{ hello | request | verdict }

// errDroppedFiles comes with a frame that arrived whole but for its descriptors.
var errDroppedFiles = errs.New(errs.ErrOutOfMemory, "no room for the descriptors that a rank sent; raise the limit on open files (ulimit -n)")

func send[M message](conn *net.UnixConn, m M, files ...*os.File) error {
	frame, err := encode(m, len(files))
	if err != nil {
		return err
	}
	return sendFrame(conn, frame, files)
}

func encode[M message](m M, files int) ([]byte, error) {
	body, err := json.Marshal(m)
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(body)))
	return slices.Concat(binary.LittleEndian.AppendUint32(header, uint32(files)), body), err
}

// sendFrame needs files that nobody else may close meanwhile.
func sendFrame(conn *net.UnixConn, frame []byte, files []*os.File) error {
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
		if err := sendRights(conn, unix.UnixRights(fds...)); err != nil {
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
func receive[M message](conn *net.UnixConn, limit, maxFiles int) (m M, files []*os.File, err error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return m, nil, err
	}
	length, count := int(binary.LittleEndian.Uint32(header[:])), int(binary.LittleEndian.Uint32(header[4:]))
	if length > limit || count > maxFiles {
		return m, nil, errs.New(errs.ErrInvalidArgument, "a message of %d bytes and %d descriptors is over the limit", length, count)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(conn, body); err != nil {
		return m, nil, err
	}
	if err := json.Unmarshal(body, &m); err != nil {
		return m, nil, errs.New(errs.ErrInvalidArgument, "a message is malformed: %w", err)
	}
	files, err = receiveFiles(conn, count)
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

// checkUser refuses a connection whose other end belongs to another user.
func checkUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) { peer, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, credErr); err != nil {
		return sys.Error("SO_PEERCRED", err)
	}
	if int(peer.Uid) != os.Geteuid() {
		return errs.New(errs.ErrInvalidArgument, "the job's socket is held by user %d, not by user %d", peer.Uid, os.Geteuid())
	}
	return nil
}
