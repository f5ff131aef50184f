package netconn

import "golang.org/x/sys/unix"

// StopPacing replaces BBR on a path within a data centre, where Reno does what Linux's default does. BBR
// spreads each burst over time. Any other choice stays, and so does BBR if this fails.
func StopPacing(fd int) {
	const longestRoundTrip = 500 // microseconds
	name, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && name == "bbr" && info.Min_rtt < longestRoundTrip {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	}
}
