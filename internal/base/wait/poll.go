package wait

import (
	"context"
	"time"
)

// Poll calls done, with back-off, until it returns true or an error, or ctx ends.
func Poll(ctx context.Context, done func() (bool, error)) error {
	return Until(ctx, done, time.Sleep)
}

// For is Poll for a condition that cannot fail.
func For(ctx context.Context, done func() bool) error {
	return Poll(ctx, func() (bool, error) { return done(), nil })
}

// Forever is For without a limit, for what is sure to happen.
func Forever(done func() bool) { _ = For(context.Background(), done) }

// AtMost is For with a timeout, and reports whether the condition came to hold.
func AtMost(timeout time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return For(ctx, done) == nil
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
		sleep(spinner.SleepTime())
	}
}
