//go:build amd64 && !race

package p2p_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func init() { programs["traced echo"] = runTracedEcho }

// runTracedEcho signals its own thread before each call, which stops it for its tracer.
func runTracedEcho(ctx context.Context) error {
	runtime.LockOSThread()
	span, err := workerConfig{Memory: shareable, Size: 8}.allocate()
	metadata, metadataErr := base64.StdEncoding.DecodeString(os.Getenv("PEER"))
	engine, engineErr := p2p.Open(p2p.Options{})
	if err := cmp.Or(err, metadataErr, engineErr); err != nil {
		return err
	}
	peer, err := engine.AddPeer(metadata)
	pid, thread := uintptr(os.Getpid()), uintptr(unix.Gettid())
	fmt.Println(thread)
	for err == nil {
		_, _, _ = unix.RawSyscall(unix.SYS_TGKILL, pid, thread, uintptr(unix.SIGUSR1))
		_, err = engine.Recv(ctx, peer, p2p.Tagged(1), span)
		_, _, _ = unix.RawSyscall(unix.SYS_TGKILL, pid, thread, uintptr(unix.SIGUSR2))
		if err == nil {
			err = peer.Inject(ctx, p2p.Tagged(1), span)
		}
	}
	return err
}

// tracee is a thread that the caller's own traces.
type tracee struct {
	t      *testing.T
	thread int
}

func (c tracee) stopped() unix.Signal {
	var status unix.WaitStatus
	testutil.Must(unix.Wait4(c.thread, &status, unix.WALL, nil))(c.t)
	require.True(c.t, status.Stopped())
	return status.StopSignal()
}

// countLocked steps to the next such signal, and calls spinning when a wait first pauses. It leaves
// out the runtime, which preempts so slow a thread. The tracee is this same program.
func (c tracee) countLocked(until unix.Signal, spinning func()) (locked int) {
	for spinning = sync.OnceFunc(spinning); ; {
		var registers unix.PtraceRegs
		var code [2]byte
		require.NoError(c.t, unix.PtraceGetRegs(c.thread, &registers))
		testutil.Must(unix.PtracePeekText(c.thread, uintptr(registers.Rip), code[:]))(c.t)
		if code[0]&0xf0 == 0x40 { // a REX prefix
			code[0] = code[1]
		}
		function := runtime.FuncForPC(uintptr(registers.Rip)).Name()
		if slices.Contains([]byte{0xf0, 0x86, 0x87}, code[0]) && !strings.Contains(function, "runtime") { // LOCK, or XCHG
			locked++
		}
		if strings.HasSuffix(function, "wait.pause") {
			spinning()
		}
		require.NoError(c.t, unix.PtraceSingleStep(c.thread))
		if c.stopped() == until {
			return locked
		}
	}
}

// The budget is a lock, which takes two locked instructions, and three more. The lane's reader
// gets into some rounds, so the least counts.
func TestAShortMessageKeepsItsBudgetOfLockedInstructions(t *testing.T) {
	here, ctx := newSide(t, overRings, goSlice), testContext(t)
	other := testutil.Start(t, "traced echo", []string{"HALYARD_TRANSPORT=shm", "PEER=" + base64.StdEncoding.EncodeToString(here.Metadata())})
	c := tracee{t, testutil.Must(strconv.Atoi(other.Line()))(t)}
	peer, span := testutil.Must(here.Events().Wait(ctx))(t).Peer, device.SpanOf(make([]byte, 8))
	inject := func() { require.NoError(t, peer.Inject(ctx, p2p.Tagged(1), span)) }
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, unix.PtraceSeize(c.thread))
	inject()
	for _, signal := range []unix.Signal{unix.SIGUSR2, unix.SIGUSR1} {
		for c.stopped() != signal {
			require.NoError(t, unix.PtraceCont(c.thread, 0))
		}
		if signal == unix.SIGUSR2 {
			require.NoError(t, unix.PtraceCont(c.thread, 0))
		}
	}
	testutil.Must(here.Recv(ctx, peer, p2p.Tagged(1), span))(t)
	p2p.Mute(peer) // or the echo would have to wake this engine
	defer func() { assert.NoError(t, unix.PtraceDetach(c.thread)) }()
	receiving, sending := 1000, 1000
	for round := 0; round < 20 && max(receiving, sending) > 5; round++ {
		receiving = min(receiving, c.countLocked(unix.SIGUSR2, inject))
		sending = min(sending, c.countLocked(unix.SIGUSR1, func() {}))
	}
	assert.LessOrEqual(t, max(receiving, sending), 5, "receiving takes %d, and sending %d", receiving, sending)
	assert.GreaterOrEqual(t, min(receiving, sending), 2, "the lock itself is not seen")
}
