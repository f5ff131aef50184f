package shm

import (
	"io"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
)

// Each byte on the socket is the number of descriptors that it carries. 0 only wakes the peer.
const filesPerByte = 250

var wakeUp = []byte{0}

func sendWakeUp(fd uintptr) { _ = unix.Send(int(fd), wakeUp, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) }

// sendFiles needs files that nobody closes meanwhile.
func (c *conn) sendFiles(files []*os.File) error {
	for batch := range slices.Chunk(files, filesPerByte) {
		fds := make([]int, len(batch))
		for i, file := range batch {
			if err := sys.WithFD(file, func(fd int) error { fds[i] = fd; return nil }); err != nil {
				return err
			}
		}
		if _, _, err := c.socket.WriteMsgUnix([]byte{byte(len(fds))}, unix.UnixRights(fds...), nil); err != nil {
			return err
		}
	}
	return nil
}

// inbox reads the socket. Package net would allocate for each wake-up.
type inbox struct {
	control      syscall.RawConn
	room, rights []byte
	header       unix.Msghdr
	read         int
	errno        unix.Errno
	try          func(fd uintptr) bool
}

func newInbox(control syscall.RawConn, bytes int) *inbox {
	in := &inbox{control: control, room: make([]byte, bytes), rights: make([]byte, unix.CmsgSpace(4*filesPerByte))}
	in.header = unix.Msghdr{Iov: &unix.Iovec{Base: &in.room[0], Len: uint64(bytes)}, Iovlen: 1, Control: &in.rights[0]}
	in.try = func(fd uintptr) bool {
		in.header.SetControllen(len(in.rights))
		// Not RawSyscall: Go's poller leaves the runtime's monitor asleep, and this wakes it.
		n, _, errno := unix.Syscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&in.header)), unix.MSG_CMSG_CLOEXEC)
		in.read, in.errno = int(n), errno
		return errno != unix.EAGAIN
	}
	return in
}

// receive waits for bytes, and returns an entry for each descriptor that was sent with
// them. It is nil for one that this process had no room for.
func (in *inbox) receive() (files []*os.File, err error) {
	switch err := in.control.Read(in.try); {
	case err != nil:
		return nil, err
	case in.errno != 0:
		return nil, sys.Error("recvmsg", in.errno)
	case in.read == 0:
		return nil, io.EOF
	}
	messages, _ := unix.ParseSocketControlMessage(in.rights[:in.header.Controllen]) // what cannot be parsed counts as missing
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "a peer's memory"))
		}
	}
	sent := 0
	for _, count := range in.room[:in.read] {
		sent += int(count)
	}
	return append(files, make([]*os.File, max(sent-len(files), 0))...), nil
}
