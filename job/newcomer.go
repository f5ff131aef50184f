package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// endedAfter is how long a job on this machine must be gone before a newcomer stops waiting for it.
const endedAfter = time.Second

// joinRunning waits until the job grows, and takes part in that.
func joinRunning(ctx context.Context, cfg config, setUp SetUp) (*Group, error) {
	toAcceptor, a, err := awaitAdmission(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// The acceptor ends the connection when the members are done, and says first if they have failed.
	dismissed, dismiss := context.WithCancelCause(context.Background())
	watched, cancel := context.WithCancelCause(ctx)
	go func() {
		last, lost := toAcceptor.receive()
		var cause error = &errs.RankError{Rank: a.Acceptor, Err: cmp.Or(lost, health.ErrDied)}
		if last.Failure != nil {
			cause = last.Failure.unpack()
		}
		cancel(cause)
		dismiss(cause)
	}()
	defer func() { toAcceptor.close(); <-dismissed.Done() }()
	awaitDismissal := func(limit time.Duration) {
		select {
		case <-dismissed.Done():
		case <-time.After(limit):
		}
	}

	next := a.group(cfg)
	next.logStep(grownChange, "admitted")
	return formGrown(ctx, watched, next, setUp, func(err error) error {
		if ctx.Err() == nil && hasCause(err) {
			awaitDismissal(causeTimeout) // the members know more
		}
		err = ownFailure(ctx, a.Rank, err)
		toAcceptor.send(notice{Failure: new(packFailure(a.Rank, err))})
		awaitDismissal(4 * causeTimeout)
		return wait.Ended(ctx, cmp.Or(context.Cause(dismissed), err))
	})
}

func awaitAdmission(ctx context.Context, cfg config) (toAcceptor *joinConn, a *admission, err error) {
	c := cfg.contact
	at, job := c.local(), "the job "+input.Quote(c.Name)
	if c.Address != "" {
		host, port, err := checkAddress(c.Address, addressVariable, c.secret)
		if err != nil {
			return nil, nil, err
		}
		at, err = c.remote(host, cmp.Or(port, portOf(c.Name)))
		if err != nil {
			return nil, nil, err
		}
		job = "the job at " + at.address
	}
	at.logger = cfg.logger
	ctx, cancel := context.WithTimeoutCause(ctx, cfg.timeout, fmt.Errorf("timed out after %v", cfg.timeout))
	defer cancel()
	defer time.AfterFunc(defaultWarnAfter, func() {
		cfg.warner().WarnContext(ctx, "halyard: still waiting for a running job to grow", "job", job, "timeout", cfg.timeout)
	}).Stop()
	hasEnded := endOf(c)
	for delay := time.Millisecond; ; delay = min(2*delay, networkRetry/2) {
		toAcceptor, a, err = requestAdmission(ctx, at, c.Name)
		if _, again := errors.AsType[retryableError](err); !again {
			return toAcceptor, a, err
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
func endOf(c contact) func() bool {
	var seen time.Time
	if launchenv.Getenv(launchenv.RunVariable) == c.Name {
		seen = time.Now()
	}
	return func() bool {
		if c.Address != "" {
			return false
		}
		if health.IsRunning(c.Name) {
			seen = time.Now()
		}
		return !seen.IsZero() && time.Since(seen) > endedAfter
	}
}

func requestAdmission(ctx context.Context, at config, name string) (toAcceptor *joinConn, a *admission, err error) {
	conn, err := at.dial(ctx, cmp.Or(at.address, at.socket()))
	if errors.Is(err, netconn.ErrOtherProtocol) {
		err = retryableError{err}
	}
	if err != nil {
		return nil, nil, err
	}
	var answer notice
	err = netconn.Within(ctx, netconn.Expire(conn), func() (err error) {
		if err := netconn.WriteRecord(conn, joinRequest{Name: name}); err != nil {
			return err
		}
		answer, err = netconn.ReadRecord[notice](conn, maxNotice)
		if err == nil && answer.Silence >= minSilence {
			toAcceptor = keepAlive(conn, answer.Silence)
			at.logStep(grownChange, "waiting")
			answer, err = toAcceptor.receive()
		}
		return err
	})
	switch {
	case toAcceptor == nil:
		_ = conn.Close() // nothing more is to be sent
	case err == nil && answer.Admission != nil:
		return toAcceptor, answer.Admission, nil
	default:
		toAcceptor.close()
	}
	if toAcceptor == nil && err == nil && answer.Failure != nil && answer.Failure.Error != nil {
		return nil, nil, answer.Failure.Error.Unpack()
	}
	return nil, nil, retryableError{errors.New("the job needed no more ranks")}
}
