package shm_test

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p/internal/shm"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// exhaustInFlight has the kernel refuse this process's descriptors with ETOOMANYREFS, until release.
// Other processes are not affected, since the kernel applies the sender's own limit.
func exhaustInFlight(t *testing.T) (release func()) {
	const limit, nobody = 64, 65534
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}))
	if os.Geteuid() == 0 { // root is exempt
		require.NoError(t, syscall.Setresuid(nobody, nobody, 0))
		t.Cleanup(func() { require.NoError(t, syscall.Setresuid(0, 0, 0)) }) // coverage is written at exit
	}
	pair := testutil.Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0))(t)
	rights := unix.UnixRights(slices.Repeat([]int{int(os.Stdin.Fd())}, limit+1)...)
	require.NoError(t, unix.Sendmsg(pair[0], []byte{0}, rights, nil, 0))
	require.ErrorIs(t, unix.Sendmsg(pair[0], []byte{0}, rights, nil, 0), unix.ETOOMANYREFS)
	return func() { require.NoError(t, unix.Close(pair[1])) }
}

func TestConnectingSurvivesTooManyDescriptorsInFlight(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	release := exhaustInFlight(t)
	accepted := make(chan transport.Conn, 1)
	config := transport.Config{
		Identity: wire.Identity{Engine: wire.Random()}, ConnectTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		Accept: func(_ context.Context, conn transport.Conn) { accepted <- conn },
	}
	own := testutil.Made(shm.Open(config, shm.Options{}))(t)
	dialled := make(chan error, 1)
	go func() {
		conn, err := own.Dial(t.Context(), own.Address(), config.Identity)
		if err == nil {
			conn.Close()
		}
		dialled <- err
	}()
	select {
	case err := <-dialled:
		require.FailNow(t, "the dial ended while no descriptor could pass", "error: %v", err)
	case <-time.After(300 * time.Millisecond):
	}
	release()
	require.NoError(t, <-dialled)
	(<-accepted).Close()
}
