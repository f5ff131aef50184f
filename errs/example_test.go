package errs_test

import (
	"errors"
	"fmt"

	"github.com/halyard/halyard/errs"
)

func Example() {
	err := errs.Wrap("AllReduce", "host", &errs.RankError{Rank: 3, Err: errs.New(errs.ErrPeerLost, "it has exited")})

	if culprit, ok := errors.AsType[*errs.RankError](err); ok && errors.Is(err, errs.ErrPeerLost) {
		fmt.Println("replace rank", culprit.Rank)
	}
	// Output: replace rank 3
}
