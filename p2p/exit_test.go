package p2p_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// runLastMessage sends or receives one message, and is killed as soon as Wait has returned nil.
func runLastMessage(ctx context.Context) error {
	size, sizeErr := strconv.Atoi(os.Getenv("SIZE"))
	metadata, metadataErr := base64.StdEncoding.DecodeString(os.Getenv("PEER"))
	engine, err := p2p.Open(p2p.Options{ConnectTimeout: time.Minute})
	if err := errors.Join(sizeErr, metadataErr, err); err != nil {
		return err
	}
	peer, err := engine.AddPeer(metadata)
	if err != nil {
		return err
	}
	var operation interface{ Wait(context.Context) error }
	if span := device.SpanOf(random(1, size)); os.Getenv("ROLE") == "sender" {
		operation, err = peer.PostSend(p2p.Tagged(1), span, p2p.SendOptions{})
	} else {
		operation, err = engine.PostRecv(peer, p2p.Tagged(1), span, p2p.Report{})
	}
	if err != nil {
		return err
	}
	if err := operation.Wait(ctx); err != nil {
		return err
	}
	return syscall.Kill(os.Getpid(), syscall.SIGKILL) // sooner than an exit, which may write coverage
}

func TestExitingAfterWaitFailsNothingAtTheOtherEnd(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		rounds := 5
		if s.options.Transport == p2p.OFI {
			rounds = 1 // libfabric is slow to start
		}
		for _, size := range []int{8, 32 * kib, mib} {
			for round := range 2 * rounds {
				here, role := newSide(t, s.options, goSlice), []string{"sender", "receiver"}[round%2]
				other := testutil.Start(t, "last message", []string{
					"ROLE=" + role, fmt.Sprint("SIZE=", size), "HALYARD_TRANSPORT=" + string(s.options.Transport),
					"PEER=" + base64.StdEncoding.EncodeToString(here.Metadata()),
				})
				peer, span := testutil.Must(here.Events().Wait(testContext(t)))(t).Peer, here.alloc(size)
				if role == "sender" {
					if size < mib {
						<-peer.Gone() // an eager message outlasts its sender
					}
					require.NoError(t, here.expect(peer, p2p.Tagged(1), span).Wait(testContext(t)), "receiving %d bytes", size)
					holds(t, span, random(1, size))
				} else {
					time.Sleep(2 * time.Millisecond) // so that the receiver sleeps, and another goroutine takes the frame
					require.NoError(t, send(t, peer, p2p.Tagged(1), span).Wait(testContext(t)), "sending %d bytes", size)
				}
				require.Empty(t, other.Finish(-1))
				require.NoError(t, here.Close())
			}
		}
	})
}

func TestAForkedChildDoesNotHideItsParentsDeath(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		s.options.PeerTimeout, s.options.ConnectTimeout = time.Hour, time.Hour
		here, w := withInitiator(t, s, mib)
		region := here.zeros(mib)
		require.Equal(t, "<nil>", w.ask("write", region.Key()))
		child := testutil.Must(strconv.Atoi(w.ask("fork", p2p.Key{})))(t)
		defer func() { require.NoError(t, syscall.Kill(child, syscall.SIGKILL), "the child was there throughout") }()
		w.kill()

		testutil.Refused(t, here.nextLoss().Err, errs.ErrPeerLost, "died")
		require.NoError(t, region.Drain(testContext(t)))
		// The child still holds the listeners, so the kernel takes the connection.
		testutil.Refused(t, testutil.Must(here.AddPeer(w.metadata))(t).Connect(testContext(t)), errs.ErrPeerLost, "died")
	})
}

func TestAReceiveWaitsUntilItsAcknowledgementIsWritten(t *testing.T) {
	testutil.NoLeaks(t)
	to := newSide(t, overRings, goSlice)
	raw := dialRaw(t, to)
	peer := testutil.Must(to.Events().Wait(testContext(t)))(t).Peer
	// receive leaves the reply to a message behind more than the ring holds.
	receive := func(id uint32) <-chan error {
		for range 16 {
			send(t, peer, p2p.Untagged(), to.alloc(32*kib))
		}
		receiving, waited := to.expect(peer, p2p.Untagged(), to.alloc(1)), make(chan error, 1)
		message := wire.Frame{Kind: wire.Message, ID: id, Note: []byte{1}}
		testutil.Must(raw.Write(message.Append(nil)))(t)
		go func() { waited <- receiving.Wait(t.Context()) }()
		return waited
	}
	waited := receive(1)
	select {
	case err := <-waited:
		require.FailNow(t, "Wait returned before the reply was in the ring", "error: %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	for raw.next().Kind != wire.Reply {
		continue
	}
	require.NoError(t, <-waited)
	require.NoError(t, <-receive(2), "a sender that takes no data does not hold the receive for ever")
}
