package network

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

func newPair(t *testing.T) (pair [2]*Network) {
	testutil.NoLeaks(t)
	groups, cpu := testutil.Groups(t, 2), testutil.Open(t, host.Driver(), 0)
	testutil.All(t, 2, func(rank int) (err error) {
		pair[rank], err = New(t.Context(), Config{
			Group: groups[rank], Device: cpu, Host: cpu, Transport: p2p.TCP, Logger: slog.New(slog.DiscardHandler),
			Islands: [][]int{{0}, {1}}, Err: func() error { return nil }, Lost: func(int) error { return nil },
		})
		if err == nil {
			testutil.Closing(t, pair[rank])
		}
		return err
	})
	return pair
}

func requireWorking(t *testing.T, pair [2]*Network) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	testutil.All(t, 2, func(rank int) error {
		var got [channels]byte
		for channel := range channels {
			pair[rank].Post(&Part{Peer: 1 - rank, Channel: channel, Outgoing: true, Data: device.SpanOf([]byte{byte(10*rank) + byte(channel) + 1})})
			pair[rank].Post(&Part{Peer: 1 - rank, Channel: channel, Data: device.SpanOf(got[channel : channel+1])})
		}
		err := pair[rank].Wait(ctx)
		assert.Equal(t, [][channels]byte{{11, 12, 13}, {1, 2, 3}}[rank], got)
		return err
	})
}

func dial(t *testing.T, n *Network) net.Conn {
	conn := testutil.Made(new(net.Dialer).DialContext(t.Context(), "tcp", n.sockets.address))(t)
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	return conn
}

func TestTheListenerRefusesBadDiallersAndServesItsJob(t *testing.T) {
	greeting := func(record any) func(*testing.T, net.Conn, string) {
		return func(t *testing.T, conn net.Conn, token string) {
			require.NoError(t, protocol.Prove(conn, []byte(token)))
			require.NoError(t, netconn.WriteRecord(conn, record))
		}
	}
	for name, talk := range map[string]func(t *testing.T, conn net.Conn, token string){
		"a wrong token": func(t *testing.T, conn net.Conn, token string) {
			require.ErrorIs(t, protocol.Prove(conn, []byte(token+"x")), netconn.ErrWrongSecret)
			_ = netconn.WriteRecord(conn, hello{Rank: 0}) // the listener may have hung up
		},
		"garbage": func(t *testing.T, conn net.Conn, _ string) {
			testutil.Must(io.ReadFull(conn, make([]byte, 29)))(t) // the listener's preamble
			testutil.Must(conn.Write(bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 20)))(t)
		},
		"a negative rank":    greeting(hello{Rank: -1}),
		"a rank beyond":      greeting(hello{Rank: 2}),
		"an unknown channel": greeting(hello{Channel: channels}),
		"a malformed hello":  greeting("hello"),
		"a long hello":       greeting(map[string][]byte{"padding": make([]byte, maxHello)}),
	} {
		t.Run(name, func(t *testing.T) {
			pair := newPair(t)
			for range 2 { // before the ranks have connected, and after
				conn := dial(t, pair[1])
				talk(t, conn, pair[1].sockets.token)
				answer, err := io.ReadAll(conn)
				assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the listener hangs up")
				assert.Empty(t, answer)
				requireWorking(t, pair)
			}
		})
	}
}

func TestASilentDiallerHoldsUpNeitherTheJobNorClose(t *testing.T) {
	pair := newPair(t)
	conn := dial(t, pair[1])
	requireWorking(t, pair)
	require.NoError(t, pair[1].Close())
	assert.NotErrorIs(t, testutil.Failure(io.ReadAll(conn)), os.ErrDeadlineExceeded)
}

func TestASecondConnectionOfARankReplacesNothing(t *testing.T) {
	pair := newPair(t)
	requireWorking(t, pair)
	conn := dial(t, pair[1])
	require.NoError(t, protocol.Prove(conn, []byte(pair[1].sockets.token)))
	require.NoError(t, netconn.WriteRecord(conn, hello{Rank: 0}))
	testutil.Must(io.ReadAll(conn))(t)
	requireWorking(t, pair)
}
