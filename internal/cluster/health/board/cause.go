package board

import (
	"context"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
)

// causeDelay is how long the loss of a peer waits for the board to give a better cause.
// A rank that fails hangs up on all, and its connections may say so sooner.
const causeDelay = 500 * time.Millisecond

// AwaitCause is for a rank whose data path has lost a peer. It waits a while for
// [Board.Check] to fail, and returns nil if there is no news by then, or when ctx ends.
func (b *Board) AwaitCause(ctx context.Context) error {
	_, cause := b.awaitCause(ctx, func() bool { return false })
	return cause
}

// AwaitCauseOrFarewell is [Board.AwaitCause] that also ends once the peer [Board.HasServed].
func (b *Board) AwaitCauseOrFarewell(ctx context.Context, peer int) (served bool, cause error) {
	return b.awaitCause(ctx, func() bool { return b.HasServed(peer) })
}

func (b *Board) awaitCause(ctx context.Context, isWell func() bool) (well bool, cause error) {
	patience, cancel := context.WithTimeout(ctx, causeDelay)
	defer cancel()
	_ = wait.Poll(patience, func() (bool, error) { // with no news, both stay unset
		cause = b.Check()
		well = cause == nil && isWell()
		return well || cause != nil, nil
	})
	return well, cause
}
