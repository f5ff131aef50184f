package tcp

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/p2p/internal/transport"
)

func TestTheMarkFallsOnceNobodyPolls(t *testing.T) {
	_, to := narrowPair(t)
	p := &polledStream{plainStream: to}
	isLow := func() (low bool) {
		_ = p.control.Control(func(fd uintptr) {
			mark, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT)
			low = mark == 1
		})
		return low
	}
	burst := func() {
		p.SetPolling(transport.Polled)
		time.Sleep(2 * lease)
		require.False(t, isLow())
	}
	burst()
	p.SetPolling(transport.Unpolled)
	require.True(t, isLow())
	burst()
	p.SetPolling(transport.Resting)
	require.Eventually(t, isLow, time.Minute, time.Millisecond)

	burst()
	p.SetPolling(transport.Resting)
	burst() // through the end of the lease
}
