package driver

import (
	"context"

	"github.com/halyard/halyard/internal/cluster/health/board"
)

// Failure is a communicator's first failure, which all its ranks share through the job's health
// service. A [Comm] that embeds it has Abort and Err, and sends no errors of its own. Its methods
// are safe for concurrent use, even after Close, and it has no lock of its own.
type Failure struct {
	board       *board.Board
	failed      context.Context
	cancel      context.CancelCauseFunc
	unsubscribe func()
}

// ShareFailure is collective, with one result for all ranks. Call it in [Driver.NewComm].
func ShareFailure(ctx context.Context, config Config) (*Failure, error) {
	shared, err := board.New(ctx, config.Group)
	if err != nil {
		return nil, err
	}
	f := &Failure{board: shared}
	f.failed, f.cancel = context.WithCancelCause(context.Background())
	f.unsubscribe = shared.View().Watch(f.check)
	return f, nil
}

func (f *Failure) check() {
	if err := f.Err(); err != nil {
		f.cancel(err)
	}
}

// Abort fails the communicator on all ranks, unless it has failed. The error keeps the classes
// of the cause. It names this rank, unless the cause is itself an [*errs.RankError].
func (f *Failure) Abort(cause error) {
	f.board.Abort(cause)
	f.check()
}

// Err returns the failure, which is the same on all ranks and of class [errs.ErrAborted], or nil.
func (f *Failure) Err() error { return f.board.Err() }

// Context ends soon after the failure. The library must then end its waits.
func (f *Failure) Context() context.Context { return f.failed }

// Close follows the communicator's last call.
func (f *Failure) Close() error {
	f.unsubscribe()
	return f.board.Close()
}
