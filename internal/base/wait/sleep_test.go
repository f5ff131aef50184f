package wait_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
)

// signalled requires that wake ends a sleep on a signal.
func signalled(t *testing.T, wake func(*atomic.Uint64)) {
	var word atomic.Uint64
	testutil.Wakes(t, func() error {
		for word.Load() == 0 {
			wait.SleepOnSignal(&word, 1, 0)
		}
		return nil
	}, func() error {
		word.Add(1)
		wake(&word)
		return nil
	})
}

// shared returns the word that a peer reads.
func shared(flag *wait.AwakeFlag) uint32 { return (*atomic.Uint32)(unsafe.Pointer(flag)).Load() }

func TestAFlagSaysAwakeOnlyWhileNobodySleeps(t *testing.T) {
	var early, late, zero wait.AwakeFlag
	early.Publish()
	signalled(t, func(word *atomic.Uint64) {
		late.Publish()
		assert.Zero(t, shared(&early))
		assert.Zero(t, shared(&late))
		late.Wake(word)
	})
	assert.NotZero(t, shared(&early))
	assert.NotZero(t, shared(&late))
	early.Withdraw()
	late.Withdraw()
	signalled(t, wait.WakeSignal)
	assert.Zero(t, shared(&early), "a withdrawn flag is written no more")
	signalled(t, zero.Wake) // as with a peer that keeps no count
}

func TestACounterWakesItsSleeper(t *testing.T) {
	var counter wait.Counter
	testutil.Wakes(t, func() error {
		for counter.Load() == 0 {
			counter.Sleep(1, 0)
		}
		counter.Sleep(1, time.Hour) // it is reached, so this returns
		return nil
	}, func() error { counter.Increment(); return nil })
}

func TestANotifierEndsWithItsConditionOrEitherContext(t *testing.T) {
	var notifier wait.Notifier
	var tests atomic.Int32
	go func() {
		wait.Forever(func() bool { return tests.Load() > 0 })
		notifier.Notify()
	}()
	require.NoError(t, notifier.Await(t.Context(), t.Context(), func() bool { return tests.Add(1) > 1 }))

	cause := errors.New("closed")
	ended, end := context.WithCancelCause(t.Context())
	end(cause)
	never := func() bool { return false }
	assert.ErrorIs(t, notifier.Await(ended, t.Context(), never), context.Canceled)
	assert.ErrorIs(t, notifier.Await(t.Context(), ended, never), cause)
}
