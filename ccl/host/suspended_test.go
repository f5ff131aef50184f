package host_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/symmem"
)

func TestMain(m *testing.M) { testutil.Main(m, testutil.Programs{"wait": waitInABarrier}) }

// shared is a rank with memory that the other can write to.
type shared struct {
	*halyard.Rank
	window *ccl.Window
	memory *symmem.Memory
	close  func() error
}

func share(ctx context.Context, options halyard.Options) (s shared, err error) {
	options.Backend = "host"
	s.Rank, err = halyard.Init(ctx, options)
	if err != nil {
		return s, err
	}
	buffer, err := s.Comm.MemAlloc(1 << 20)
	if err == nil {
		s.window, err = s.Comm.WindowRegister(ctx, buffer.Span(), ccl.WindowOptions{})
	}
	if err == nil {
		s.memory, err = symmem.Alloc(ctx, s.Job, s.Device, 8, symmem.Options{})
	}
	s.close = func() error { return errors.Join(s.memory.Close(), s.window.Close(), buffer.Close(), s.Close()) }
	return s, err
}

func waitInABarrier(ctx context.Context) error {
	s, err := share(ctx, halyard.Options{Rank: 1, Size: 2})
	if err != nil {
		return err
	}
	time.AfterFunc(200*time.Millisecond, func() { fmt.Println("waiting") })
	return s.Comm.Barrier(ctx, nil)
}

func TestMemoryIsNotQuietWhileALostRankMayResume(t *testing.T) {
	ctx, name := t.Context(), rand.Text()
	other := testutil.Start(t, "wait", []string{"HALYARD_JOB=" + name})
	s := testutil.Must(share(ctx, halyard.Options{Size: 2, Job: name, Silence: 2 * time.Second}))(t)
	other.Line()
	other.Signal(syscall.SIGSTOP)
	testutil.Refused(t, s.Job.Barrier(ctx), errs.ErrPeerLost, "rank 1: has been silent")
	s.Comm.Abort(errors.New("enough"))
	require.ErrorIs(t, s.window.Drain(testutil.Soon(t)), context.DeadlineExceeded)
	require.ErrorIs(t, s.memory.Drain(testutil.Soon(t)), context.DeadlineExceeded)

	other.Signal(syscall.SIGKILL)
	require.NoError(t, errors.Join(s.window.Drain(ctx), s.memory.Drain(ctx), s.close()))
}
