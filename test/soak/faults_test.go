//go:build cgo && gpu

package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

// requireBlame returns nil only for an error of that class that names the victim.
func (r *rank) requireBlame(err, class error) error {
	if blame, ok := errors.AsType[*errs.RankError](err); ok && blame.Rank == r.Victim && errors.Is(err, class) {
		return nil
	}
	return fmt.Errorf("want %q for rank %d, but got: %w", class.Error(), r.Victim, err)
}

// mismatch has the victim differ from the others in the count or the operator.
func (r *rank) mismatch(ctx context.Context) error {
	comm, err := ccl.New(ctx, r.group, r.device, ccl.Options{Transport: r.Transport})
	if err != nil {
		return err
	}
	defer r.close(comm)
	values, op := make([]float32, r.FailedCall), ccl.Sum
	if r.Rank == r.Victim && r.FailedCall%2 == 0 {
		op = ccl.Max
	} else if r.Rank == r.Victim {
		values = append(values, 0)
	}
	return r.requireBlame(ccl.AllReduce(ctx, comm, values, values, op), errs.ErrInvalidArgument)
}

// getLost is the victim's part in a job that replaces it. It returns only after a suspension.
func (r *rank) getLost(ctx context.Context) error {
	struck := make(chan struct{})
	time.AfterFunc(r.After, func() {
		defer close(struck)
		signal := syscall.SIGKILL
		if r.Fault == stall {
			signal = syscall.SIGSTOP
		}
		if r.Fault == fork {
			child, errno := testutil.ForkSleeper()
			assert.Zero(r.t, errno)
			assert.NoError(r.t, r.outcomes.Encode(outcome{Child: child}))
		}
		assert.NoError(r.t, syscall.Kill(os.Getpid(), signal))
	})
	_ = r.work(ctx) // it may be done before the fault
	<-struck
	_ = r.awaitLoss(ctx) // Shrink says the same
	return testutil.Failure(r.group.Shrink(ctx, nil))
}

func (r *rank) awaitLoss(ctx context.Context) error {
	watch, err := r.group.Watch()
	if err != nil {
		return err
	}
	defer r.close(watch)
	return wait.Poll(ctx, func() (bool, error) { return false, watch.Lost(r.Victim) })
}

// replaceVictim works until the victim is lost, and then shrinks and grows the job.
func (r *rank) replaceVictim(ctx context.Context) error {
	lost := make(chan error, 1)
	go func() {
		err := r.awaitLoss(ctx)
		// Memory stays busy while a suspended rank may write to it, so the test resumes it now.
		assert.NoError(r.t, r.outcomes.Encode(outcome{}))
		lost <- err
	}()
	err := r.work(ctx)
	loss := <-lost
	if err != nil && !errors.Is(err, errs.ErrPeerLost) && !errors.Is(err, errs.ErrAborted) && !errors.Is(err, errs.ErrClosed) {
		return err
	}
	for _, change := range []func() (*job.Group, error){
		func() (*job.Group, error) { return r.group.Shrink(ctx, nil) },
		func() (*job.Group, error) { return r.group.Grow(ctx, ranks, nil) },
	} {
		next, err := change()
		if err != nil {
			return err
		}
		r.close(r.group)
		r.group = next
	}
	return cmp.Or(r.group.Vote(ctx, nil), r.requireBlame(loss, errs.ErrPeerLost)) // the vote is on the newcomer's device
}
