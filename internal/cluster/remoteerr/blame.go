package remoteerr

import (
	"errors"
	"fmt"

	"github.com/halyard/halyard/errs"
)

// Blame returns an error that names the reporter, unless the cause already names a rank of the group.
func Blame(reporter, ranks int, cause error) *errs.RankError {
	// One that is wrapped has come from elsewhere, and may count the ranks of another group.
	if other, ok := cause.(*errs.RankError); ok && other.Rank >= 0 && other.Rank < ranks { //nolint:errorlint // see above
		return other
	}
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	return &errs.RankError{Rank: reporter, Err: cause}
}

// Aborted is the error of every rank once one has reported a failure.
func Aborted(blame *errs.RankError) *errs.Error {
	return &errs.Error{Class: errs.ErrAborted, Err: fmt.Errorf("aborted: %w", blame)}
}
