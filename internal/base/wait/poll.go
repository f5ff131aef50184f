package wait

import (
	"context"
	"time"
)

// Poll calls done, with back-off, until it returns true or an error, or ctx ends.
func Poll(ctx context.Context, done func() (bool, error)) error {
	return Until(ctx, done, time.Sleep)
}

// Until is Poll with the caller's own way to sleep, which may end early.
func Until(ctx context.Context, done func() (bool, error), sleep func(limit time.Duration)) error {
	policy := Policy{Goroutines: true}
	for spinner := policy.Spinner(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if spinner.Spin() {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		sleep(spinner.Nap())
	}
}
