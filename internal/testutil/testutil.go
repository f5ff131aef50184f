// Package testutil is what the tests of several packages share: ranks as goroutines
// or as processes, assertions on errors, leak checks, and a backend with multicast.
package testutil

import (
	"context"
	"crypto/rand"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/job"
)

// hangAfter is far beyond what any step takes on a loaded machine.
const hangAfter = 3 * time.Minute

// Closing closes the object at the end of the test, which fails if that does.
func Closing[T interface{ Close() error }](tb testing.TB, object T) T {
	tb.Helper()
	tb.Cleanup(func() { assert.NoError(tb, object.Close()) })
	return object
}

// Must returns the value of a call that may not fail: Must(engine.Metadata())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		require.NoError(tb, err)
		return value
	}
}

// Failure returns the error of a call that has two results.
func Failure[T any](_ T, err error) error { return err }

// Refused requires an error of the class, with the text in its message.
func Refused(tb testing.TB, err, class error, text string) {
	tb.Helper()
	require.ErrorIs(tb, err, class)
	require.ErrorContains(tb, err, text)
}

// Made is Closing for the two results of a constructor: Made(dev.NewStream())(t).
func Made[T interface{ Close() error }](object T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		require.NoError(tb, err)
		return Closing(tb, object)
	}
}

// Open opens a device for the length of the test.
func Open(tb testing.TB, from driver.Driver, index int) *device.Device {
	tb.Helper()
	return Made(device.OpenDriver(from, index, device.Options{}))(tb)
}

// Groups makes a job of goroutine ranks for the length of the test.
func Groups(tb testing.TB, size int) []*job.Group {
	tb.Helper()
	groups, err := job.Local(tb.Context(), size)
	require.NoError(tb, err)
	for _, g := range groups {
		Closing(tb, g)
	}
	return groups
}

// Each runs one goroutine for each rank and returns their errors. A hang ends the
// test binary, with every stack.
func Each(ranks int, run func(rank int) error) []error {
	defer time.AfterFunc(hangAfter, func() {
		stacks := make([]byte, 1<<20)
		panic("ranks hang:\n" + string(stacks[:runtime.Stack(stacks, true)]))
	}).Stop()
	results := make([]error, ranks)
	var running sync.WaitGroup
	for rank := range ranks {
		running.Go(func() { results[rank] = run(rank) })
	}
	running.Wait()
	return results
}

// All is Each where no rank may fail.
func All(tb testing.TB, ranks int, run func(rank int) error) {
	tb.Helper()
	for rank, err := range Each(ranks, run) {
		require.NoError(tb, err, "rank %d", rank)
	}
}

// SameError requires that all ranks failed with one text and class, and returns the text.
func SameError(tb testing.TB, results []error, class error) string {
	tb.Helper()
	for rank, err := range results {
		require.ErrorIs(tb, err, class, "rank %d", rank)
		require.EqualError(tb, err, results[0].Error(), "rank %d", rank)
	}
	return results[0].Error()
}

// Soon returns a context that ends shortly, for a wait that should time out.
func Soon(tb testing.TB) context.Context {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 100*time.Millisecond)
	tb.Cleanup(cancel)
	return ctx
}

// Read returns the bytes of a span.
func Read(tb testing.TB, dev *device.Device, span device.Span) []byte {
	tb.Helper()
	content := make([]byte, span.Len())
	require.NoError(tb, dev.Copy(device.SpanOf(content), span))
	return content
}

// JoinAll is Groups with options, of which it fills in the rank and the name.
func JoinAll(tb testing.TB, options job.Options) []*job.Group {
	tb.Helper()
	options.Name = rand.Text()
	groups := make([]*job.Group, options.Size)
	All(tb, options.Size, func(rank int) (err error) {
		own := options
		own.Rank = rank
		groups[rank], err = job.Join(tb.Context(), own)
		if err == nil {
			Closing(tb, groups[rank])
		}
		return err
	})
	return groups
}

// Long leaves a case to make integration, which runs it without the race detector.
func Long(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("too long for make test; make integration runs it")
	}
}
