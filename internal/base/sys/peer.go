package sys

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// PeerOf returns who is at the other end of a Unix socket. The process id is 0 if
// that process is in a PID namespace that this one cannot see.
func PeerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var credErr error
	err = raw.Control(func(fd uintptr) { peer, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, Error("SO_PEERCRED", errors.Join(err, credErr))
}
