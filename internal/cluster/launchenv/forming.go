package launchenv

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
)

// A job that loses a rank before it has formed cannot go on, but its other ranks may not know of
// the loss. So under halyard run each holds a socket until then, which the launcher looks for.
func formingSocket(run string, rank int) string {
	digest := sha256.Sum256([]byte(run))
	return fmt.Sprintf("@halyard/%d/forming/%x/%d", os.Geteuid(), digest[:16], rank)
}

// MarkForming makes [IsForming] true until unmark, if halyard run has given the job its name.
func MarkForming(job string, rank int) (unmark func()) {
	if job == "" || job != Getenv(RunVariable) {
		return func() {}
	}
	mark, err := net.ListenPacket("unixgram", formingSocket(job, rank))
	if err != nil {
		return func() {} // the rank's own timeout remains
	}
	return func() { _ = mark.Close() }
}

// IsForming reports whether any rank of that job of halyard run waits for the job to form.
func IsForming(job string, size int) bool {
	for rank := range size {
		if conn, err := net.Dial("unixgram", formingSocket(job, rank)); err == nil {
			_ = conn.Close() // nothing was sent
			return true
		}
	}
	return false
}
