package sys

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
)

// ProcessToken returns a random text that shows whether a peer is in this process.
// A process id cannot, since it repeats between containers.
var ProcessToken = sync.OnceValue(rand.Text)

// CheckUser refuses a socket whose other end belongs to another user. It returns that end's
// process id, which is 0 if it is in a PID namespace that this process cannot see.
func CheckUser(conn *net.UnixConn) (pid int, err error) {
	var peer *unix.Ucred
	err = WithFD(conn, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return Error("SO_PEERCRED", err)
	})
	if err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Geteuid() {
		return 0, errs.New(errs.ErrInvalidArgument, "the peer runs as user %d, not as user %d", peer.Uid, os.Geteuid())
	}
	return int(peer.Pid), nil
}

const (
	// filesPerBatch is below the kernel's limit of 253 for one message.
	filesPerBatch = 250
	// inFlightTimeout bounds the wait for receivers to read one user's descriptors in flight.
	inFlightTimeout = 10 * time.Second
)

// SendFiles passes descriptors, which nobody may close meanwhile. Each batch is attached to
// one byte that holds its count; version 1 of p2p's wire format fixes this layout.
// It retries on ETOOMANYREFS, which clears as receivers read.
func SendFiles(conn *net.UnixConn, files ...*os.File) error {
	defer runtime.KeepAlive(files)
	for batch := range slices.Chunk(files, filesPerBatch) {
		fds := make([]int, len(batch))
		for i, file := range batch {
			if err := WithFD(file, func(fd int) error { fds[i] = fd; return nil }); err != nil {
				return err
			}
		}
		for deadline := time.Now().Add(inFlightTimeout); ; time.Sleep(time.Millisecond) {
			_, _, err := conn.WriteMsgUnix([]byte{byte(len(fds))}, unix.UnixRights(fds...), nil)
			if err == nil {
				break
			}
			if !errors.Is(err, unix.ETOOMANYREFS) || time.Now().After(deadline) {
				return err
			}
		}
	}
	return nil
}

// FileReceiver reads what [SendFiles] sends, for one goroutine at a time. Unlike package
// net, it allocates nothing for a zero byte, which p2p sends as a wake-up.
type FileReceiver struct {
	socket         syscall.RawConn
	counts, rights []byte
	header         unix.Msghdr
	read           int
	errno          unix.Errno
	try            func(fd uintptr) bool
}

// NewFileReceiver returns a receiver that reads at most that many bytes in one call.
func NewFileReceiver(socket syscall.RawConn, bytes int) *FileReceiver {
	r := &FileReceiver{socket: socket, counts: make([]byte, bytes), rights: make([]byte, unix.CmsgSpace(4*filesPerBatch))}
	r.header = unix.Msghdr{Iov: &unix.Iovec{Base: &r.counts[0], Len: uint64(bytes)}, Iovlen: 1, Control: &r.rights[0]}
	r.try = func(fd uintptr) bool {
		r.header.SetControllen(len(r.rights))
		// Not RawSyscall: Go's poller leaves the runtime's monitor asleep, and this wakes it.
		n, _, errno := unix.Syscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&r.header)), unix.MSG_CMSG_CLOEXEC)
		r.read, r.errno = int(n), errno
		return errno != unix.EAGAIN
	}
	return r
}

// Receive waits for bytes, and returns an entry for each descriptor that was sent with
// them. An entry is nil if this process had no room for the descriptor.
func (r *FileReceiver) Receive() (files []*os.File, err error) {
	switch err := r.socket.Read(r.try); {
	case err != nil:
		return nil, err
	case r.errno != 0:
		return nil, Error("recvmsg", r.errno)
	case r.read == 0:
		return nil, io.EOF
	}
	messages, _ := unix.ParseSocketControlMessage(r.rights[:r.header.Controllen]) // what cannot be parsed counts as missing
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received descriptor"))
		}
	}
	sent := 0
	for _, count := range r.counts[:r.read] {
		sent += int(count)
	}
	return append(files, make([]*os.File, max(sent-len(files), 0))...), nil
}
