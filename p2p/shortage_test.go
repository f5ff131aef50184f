package p2p_test

import (
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// leaveDescriptors uses up all of this process's descriptors but that many, until release.
func leaveDescriptors(t *testing.T, spare int) (release func()) {
	const limit = 128
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}))
	var files []*os.File
	for {
		file, err := os.Open(os.DevNull)
		if err != nil {
			require.ErrorIs(t, err, syscall.EMFILE)
			break
		}
		files = append(files, file)
	}
	closeAll := func(files []*os.File) {
		for _, file := range files {
			require.NoError(t, file.Close())
		}
	}
	closeAll(files[:spare])
	return func() { closeAll(files[spare:]) }
}

func requireOwnShortage(t *testing.T, err error) {
	t.Helper()
	testutil.Refused(t, err, errs.ErrOutOfMemory, "too many open files")
	require.NotErrorIs(t, err, errs.ErrPeerLost)
}

func TestADialWithoutDescriptorsBlamesNoPeer(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	for _, transport := range []p2p.Transport{p2p.Auto, p2p.SHM, p2p.TCP} {
		here := newSide(t, p2p.Options{Transport: transport}, goSlice)
		w := here.startWorker(workerConfig{Size: kib})
		// With one to spare, shm cannot receive its memory, nor tcp open its second lane.
		for spare := range 2 {
			release := leaveDescriptors(t, spare)
			peer := testutil.Must(here.AddPeer(w.metadata))(t)
			requireOwnShortage(t, peer.Send(testContext(t), p2p.Untagged(), here.alloc(8)))
			requireOwnShortage(t, here.nextLoss().Err)
			if spare == 0 {
				requireOwnShortage(t, testutil.Failure(here.Dial(testContext(t), w.address, "any")))
				requireOwnShortage(t, testutil.Failure(p2p.Open(p2p.Options{})))
			}
			release()
		}
		require.NoError(t, testutil.Must(here.AddPeer(w.metadata))(t).Connect(testContext(t)))
	}
}

func TestAnEngineSaysThatItCannotAccept(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	for _, transport := range []p2p.Transport{p2p.SHM, p2p.TCP} {
		here, other := newSide(t, p2p.Options{Transport: transport}, goSlice), newSide(t, p2p.Options{ConnectTimeout: time.Minute}, goSlice)
		require.NoError(t, here.AcceptErr())
		release := leaveDescriptors(t, 1) // the dialler takes it
		peer, connected := other.add(here), make(chan error)
		go func() { connected <- peer.Connect(t.Context()) }()
		eventually(t, "accepting fails", func() bool { return here.AcceptErr() != nil })
		requireOwnShortage(t, here.AcceptErr())
		release()
		require.NoError(t, <-connected)
		require.NoError(t, here.AcceptErr())
	}
}

func TestAcceptingWithTheLastDescriptorIsNoFailure(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	here := open(t, p2p.Options{Transport: p2p.TCP, ConnectTimeout: time.Minute})
	defer leaveDescriptors(t, 2)()
	conn := testutil.Made(net.Dial("tcp", here.Address()))(t)
	testutil.Must(conn.Read(make([]byte, 1)))(t)
	require.Never(t, func() bool { return here.AcceptErr() != nil }, 100*time.Millisecond, time.Millisecond)
}
