package testutil

import (
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/base/wait"
)

var inFutex = regexp.MustCompile(`(?m)^goroutine \d+ \[syscall.*\n(.+\n)*.*/base/wait\.sleep\(`)

// Wakes requires that signal ends a wait that is asleep in the kernel. Sleeps outlast the test's
// limit meanwhile, so only a wake-up can. It must not run in parallel with other tests.
func Wakes(tb testing.TB, await, signal func() error) {
	tb.Helper()
	const limit = 30 * time.Second
	defer wait.MinSleep.Store(wait.MinSleep.Swap(int64(2 * limit)))
	woken := make(chan error, 1)
	go func() { woken <- await() }()
	stacks := make([]byte, 1<<20)
	asleep := func() bool { return inFutex.Match(stacks[:runtime.Stack(stacks, true)]) }
	require.Eventually(tb, asleep, limit, 5*time.Millisecond, "the wait does not sleep")
	require.Empty(tb, woken, "the wait ended before the signal")
	require.NoError(tb, signal())
	select {
	case err := <-woken:
		require.NoError(tb, err)
	case <-time.After(limit):
		require.Fail(tb, "the signal woke nobody")
	}
}
