package testutil

import (
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Holdings is what a process holds that Halyard could leak.
type Holdings struct{ Descriptors, SharedMappings, Goroutines int }

// Held counts the process's holdings.
func Held(tb testing.TB) Holdings {
	tb.Helper()
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(tb, err)
	return Holdings{len(descriptors), strings.Count(Mappings(tb), "memfd:"), runtime.NumGoroutine()}
}

// Mappings returns the process's memory map, a line for each mapping.
func Mappings(tb testing.TB) string {
	tb.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(tb, err)
	return string(maps)
}

// watched has the tests that have called NoLeaks.
var watched sync.Map

// NoLeaks fails the test if, after the clean-ups registered later, the process holds
// more than now. Garbage is collected only if memory runs short, since the collector
// would close a leaked os.File and hide it.
func NoLeaks(tb testing.TB) {
	tb.Helper()
	if _, again := watched.LoadOrStore(tb, true); again {
		return // the first call's count covers all, and a later one would count what is still in use
	}
	percent, limit := debug.SetGCPercent(-1), debug.SetMemoryLimit(1<<30)
	before := Held(tb)
	tb.Cleanup(func() {
		defer watched.Delete(tb)
		defer debug.SetGCPercent(percent)
		defer debug.SetMemoryLimit(limit)
		RequireHeld(tb, before)
	})
}

// RequireHeld requires that the process comes back to those holdings.
func RequireHeld(tb testing.TB, want Holdings) {
	tb.Helper()
	// A goroutine counts for a moment after it has said that it is done, and a job that is open
	// starts short-lived ones. One that has leaked keeps the count up for good.
	goroutines := runtime.NumGoroutine()
	for deadline := time.Now().Add(10 * time.Second); goroutines > want.Goroutines && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
		goroutines = runtime.NumGoroutine()
	}
	got := Held(tb)
	got.Goroutines = max(goroutines, want.Goroutines)
	require.Equal(tb, want, got)
}
