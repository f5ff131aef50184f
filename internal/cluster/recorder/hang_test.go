package recorder_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// timeout lets the ranks that are not late make their calls first.
const timeout = time.Second

var lastWarmUp = fmt.Sprintf("its last call is AllToAllV of int32 (collective %d)", warmUps)

func without(members []*member, rank int) []*member {
	return append(members[:rank:rank], members[rank+1:]...)
}

func TestAWaitThatTimesOutNamesTheRankThatIsBehind(t *testing.T) {
	forWays(t, func(t *testing.T, s setup, queued bool) {
		together(t, map[string]int{"rank 0": 0, "rank 2": 2}, func(t *testing.T, late int) {
			members := s.start(t, 4, queued, ccl.Options{})
			ctx := within(t, timeout)
			results := each(without(members, late), func(m *member) error { return m.finish(ctx, m.sum(ctx, 1)) })
			requireNamed(t, results, late, "is behind", lastWarmUp, "gave up in AllReduce of 1 int32")
			assert.ErrorIs(t, errors.Join(results...), context.DeadlineExceeded)
		})
	})
}

func TestAChainOfWaitsIsFollowedToItsEnd(t *testing.T) {
	forWays(t, func(t *testing.T, s setup, queued bool) {
		members := s.start(t, 3, queued, ccl.Options{})
		ctx := within(t, timeout)
		results := each(members[:2], func(m *member) error { return m.finish(ctx, m.recv(ctx, 8, m.number+1)) })
		requireNamed(t, results, 2, "is behind", lastWarmUp)
	})
}

func TestARankWhoseStreamIsHeldUpIsNamed(t *testing.T) {
	forSetups(t, func(t *testing.T, s setup) {
		members := s.start(t, 3, true, ccl.Options{})
		release, other := members[1].hold(t), make([]*device.Stream, len(members))
		// The second call's stream is free, which must not make the first count as begun.
		all(t, members, func(m *member) (err error) {
			other[m.number], err = m.Device.NewStream()
			return cmp.Or(err, m.sum(t.Context(), 1), m.Comm.Barrier(t.Context(), other[m.number]))
		})
		ctx := within(t, timeout)
		results := each(members, func(m *member) error { return m.stream.Wait(ctx) })
		release()
		all(t, members, func(m *member) error {
			return cmp.Or(other[m.number].Wait(t.Context()), other[m.number].Close(), m.verifySum(t.Context()))
		})
		requireNamed(t, results, 1, "its stream is busy with other work before AllReduce", "its last call is Barrier")
	})
}

func TestTheWatchdogAbortsACallAndNamesTheRank(t *testing.T) {
	forWays(t, func(t *testing.T, s setup, queued bool) {
		members := s.start(t, 3, queued, ccl.Options{Watchdog: 2 * timeout})
		results := each(without(members, 1), func(m *member) error { return m.sum(t.Context(), 1) })
		if queued { // nothing waits for the calls
			require.NoError(t, errors.Join(results...))
			require.Eventually(t, func() bool { return members[1].Comm.Err() != nil }, patience, 10*time.Millisecond)
			results = each(without(members, 1), func(m *member) error { return m.stream.Wait(t.Context()) })
		}
		results = append(results, members[1].finish(t.Context(), members[1].sum(t.Context(), 1)))
		requireNamed(t, results, 1, "is behind", lastWarmUp, "watchdog", "its limit is 2s")
		for _, err := range results {
			assert.ErrorIs(t, err, errs.ErrAborted)
		}
	})
}

func TestEverythingClosesAfterAStreamsDeadline(t *testing.T) {
	type parts struct {
		*member
		memory *device.Buffer
		window *ccl.Window
	}
	closeWindow := func(p parts) error {
		if p.window == nil {
			return nil
		}
		return p.window.Close()
	}
	// Each is the first thing that a rank does after the deadline.
	firsts := map[string]func(parts) error{
		"stream":  func(p parts) error { return p.stream.Close() },
		"window":  closeWindow,
		"buffer":  func(p parts) error { return p.buffer.Close() },
		"rank":    func(p parts) error { return p.Close() },
		"Rebuild": nil,
	}
	forSetups(t, func(t *testing.T, s setup) {
		together(t, firsts, func(t *testing.T, first func(parts) error) {
			all(t, s.start(t, 3, true, ccl.Options{}), func(m *member) (err error) {
				p, ctx := parts{member: m}, t.Context()
				p.memory, err = m.Comm.MemAlloc(2 << 20)
				if err != nil {
					return err
				}
				p.window, err = m.Comm.WindowRegister(ctx, p.memory.Span(), ccl.WindowOptions{})
				if err != nil && !errors.Is(err, errs.ErrNotSupported) {
					return err
				}
				if m.number == 1 { // it stays away until the others have given up
					for m.Comm.Err() == nil {
						time.Sleep(10 * time.Millisecond)
					}
				} else {
					err = m.finish(within(t, straggle), m.Comm.AllReduce(ctx, p.memory.Span().Slice(0, 8), m.out.Slice(0, 8), ccl.Int32, ccl.Sum, m.stream))
					assert.Error(t, err)
				}
				if first != nil {
					return errors.Join(first(p), closeWindow(p), p.memory.Close(), m.close())
				}
				m.on = nil
				return cmp.Or(m.Rebuild(ctx), m.verifySum(ctx), closeWindow(p), p.memory.Close())
			})
		})
	})
}
