package board

import (
	"context"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
)

// causeDelay is how long the loss of a peer waits for the board to give a better cause.
// A rank that fails closes its connections, which peers may see before its report.
const causeDelay = 500 * time.Millisecond

// AwaitCause is for a rank whose data path has lost a peer. It waits a while for
// [Board.Check] to fail, and returns nil if it has not by then, or when ctx ends.
func (b *Board) AwaitCause(ctx context.Context) error {
	_, cause := b.awaitCause(ctx, func() bool { return false })
	return cause
}

// AwaitCauseOrFinalize is [Board.AwaitCause] that also ends once the peer [Board.HasServed].
func (b *Board) AwaitCauseOrFinalize(ctx context.Context, peer int) (served bool, cause error) {
	return b.awaitCause(ctx, func() bool { return b.HasServed(peer) })
}

func (b *Board) awaitCause(ctx context.Context, hasServed func() bool) (served bool, cause error) {
	ctx, cancel := context.WithTimeout(ctx, causeDelay)
	defer cancel()
	_ = wait.Poll(ctx, func() (bool, error) { // on a timeout, both stay unset
		cause = b.Check()
		served = cause == nil && hasServed()
		return served || cause != nil, nil
	})
	return served, cause
}
