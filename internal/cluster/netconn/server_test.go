package netconn_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/testutil"
)

// exhaustedListener fails with EMFILE until recovered is set.
type exhaustedListener struct {
	net.Listener
	failures  atomic.Int32
	recovered atomic.Bool
}

func (l *exhaustedListener) Accept() (net.Conn, error) {
	if l.recovered.Load() {
		return l.Listener.Accept()
	}
	l.failures.Add(1)
	return nil, unix.EMFILE
}

func TestAServerRetriesAcceptAndWaitsForItsHandlers(t *testing.T) {
	testutil.NoLeaks(t)
	listener := &exhaustedListener{Listener: testutil.Must(net.Listen("tcp", "127.0.0.1:0"))(t)}
	var log bytes.Buffer
	var finished atomic.Bool
	started := make(chan struct{})
	server := netconn.Serve(listener, slog.New(slog.NewTextHandler(&log, nil)), func(ctx context.Context, conn net.Conn) {
		close(started)
		<-ctx.Done()
		finished.Store(conn.Close() == nil)
	})
	testutil.Made(net.Dial("tcp", listener.Addr().String()))(t)
	require.Eventually(t, func() bool { return listener.failures.Load() > 3 }, time.Minute, time.Millisecond)
	assert.ErrorIs(t, server.Err(), unix.EMFILE)

	listener.recovered.Store(true)
	<-started
	assert.NoError(t, server.Err())
	server.Close()
	assert.True(t, finished.Load())
	assert.Equal(t, 1, strings.Count(log.String(), "too many open files"), "one warning for the series")
}

func TestRecords(t *testing.T) {
	var stream bytes.Buffer
	require.NoError(t, netconn.WriteRecord(&stream, []int{1, 2}))
	const encoded = "\x05\x00\x00\x00[1,2]"
	require.Equal(t, encoded, stream.String())
	stream.WriteString("next")
	assert.Equal(t, []int{1, 2}, testutil.Must(netconn.ReadRecord[[]int](&stream, 5))(t))
	assert.Equal(t, "next", stream.String(), "nothing beyond the record is read")

	for input, want := range map[string]string{encoded: "over the limit of 4", "\xff\xff\xff\xff": "over the limit", "\x01\x00\x00\x00{": "malformed"} {
		_, err := netconn.ReadRecord[[]int](strings.NewReader(input), 4)
		testutil.Refused(t, err, errs.ErrInvalidArgument, want)
	}
}
