package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

const (
	maxNotice = 64 << 10
	// endedAfter is how long a job on this machine must be gone before a newcomer stops waiting for it.
	endedAfter = time.Second
)

// packOwn is for an error that the receiver lays to the sender.
func packOwn(err error) failure { return failure{Rank: -1, Error: remoteerr.Pack(err)} }

// joinRunning waits until the job grows, and takes part in that.
func joinRunning(ctx context.Context, cfg config, setUp SetUp) (*Group, error) {
	conn, t, err := awaitTicket(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// The door ends the connection when the members are done, and says first if they have failed.
	watched, cancel := context.WithCancelCause(ctx)
	var dismissal error
	dismissed := make(chan struct{})
	go func() {
		defer close(dismissed)
		if last, _ := netconn.ReadRecord[notice](conn, maxNotice); last.Failure != nil && last.Failure.Error != nil {
			dismissal = last.Failure.unpack()
		}
		cancel(cmp.Or(dismissal, errs.New(errs.ErrPeerLost, "the rank that admitted this one is gone")))
	}()
	defer func() { _ = conn.Close(); <-dismissed }()

	first := t.group(cfg)
	(&change{group: first, name: "grown"}).log("admitted")
	return formGrown(ctx, watched, first, setUp, func() {}, func(err error) error {
		err = cmp.Or(err, errs.New(errs.ErrAborted, "the new group has failed on another rank"))
		own := packOwn(err)
		if blame, ok := errors.AsType[*errs.RankError](err); ok {
			own = failure{blame.Rank, remoteerr.Pack(blame.Err)}
		}
		if ctx.Err() != nil || !errors.Is(err, errs.ErrPeerLost) && !errors.Is(err, errs.ErrAborted) { // or else the members know more
			_ = netconn.WriteRecord(conn, notice{Failure: &own}) // they notice its leaving otherwise
		}
		select {
		case <-dismissed:
			return wait.Ended(ctx, cmp.Or(dismissal, err))
		case <-time.After(4 * causeTimeout):
			return err
		}
	})
}

func awaitTicket(ctx context.Context, cfg config) (conn net.Conn, t *ticket, err error) {
	e := cfg.entrance
	at, job := e.local(), "the job "+input.Quote(e.Name)
	if e.Address != "" {
		host, port, err := checkAddress(e.Address, addressVariable, e.secret)
		if err != nil {
			return nil, nil, err
		}
		at, err = e.remote(host, cmp.Or(port, portOf(e.Name)))
		if err != nil {
			return nil, nil, err
		}
		job = "the job at " + at.address
	}
	ctx, cancel := context.WithTimeoutCause(ctx, cfg.timeout, fmt.Errorf("timed out after %v", cfg.timeout))
	defer cancel()
	defer time.AfterFunc(defaultWarnAfter, func() {
		cfg.warner().WarnContext(ctx, "halyard: still waiting for a running job to grow", "job", job, "timeout", cfg.timeout)
	}).Stop()
	hasEnded := endOf(e)
	for delay := time.Millisecond; ; delay = min(2*delay, networkRetry/2) {
		conn, t, err = knockAt(ctx, at, e.Name)
		if _, again := errors.AsType[retryableError](err); !again {
			return conn, t, err
		}
		if hasEnded() {
			return nil, nil, errs.New(errs.ErrPeerLost, "%s has ended without admitting this rank", job)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, nil, wait.Ended(ctx, errs.New(errs.ErrPeerLost, "%s did not admit this rank; does it run, and do its ranks call Grow? %v", job, context.Cause(ctx)))
		}
	}
}

// endOf returns a function that reports whether a job on this machine has been there and is gone.
// The job of halyard run has been there before it starts a newcomer.
func endOf(e entrance) func() bool {
	var seen time.Time
	if launchenv.Getenv(launchenv.RunVariable) == e.Name {
		seen = time.Now()
	}
	return func() bool {
		if e.Address != "" {
			return false
		}
		if health.IsRunning(e.Name) {
			seen = time.Now()
		}
		return !seen.IsZero() && time.Since(seen) > endedAfter
	}
}

func knockAt(ctx context.Context, at config, name string) (net.Conn, *ticket, error) {
	conn, err := at.dial(ctx, cmp.Or(at.address, at.socket()))
	if errors.Is(err, netconn.ErrOtherProtocol) {
		err = retryableError{err}
	}
	if err != nil {
		return nil, nil, err
	}
	var answer notice
	err = netconn.Within(ctx, netconn.Expire(conn), func() (err error) {
		if err := netconn.WriteRecord(conn, knock{Name: name}); err != nil {
			return err
		}
		answer, err = netconn.ReadRecord[notice](conn, maxNotice)
		return err
	})
	if err == nil && answer.Ticket != nil {
		return conn, answer.Ticket, nil
	}
	_ = conn.Close()
	if err == nil && answer.Failure != nil && answer.Failure.Error != nil {
		return nil, nil, answer.Failure.Error.Unpack()
	}
	return nil, nil, retryableError{errors.New("the job needed no more ranks")}
}
