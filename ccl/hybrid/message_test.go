package hybrid_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/device"
)

// noise is a stream of bytes, of which each message is another stretch.
var noise = func() []byte {
	data := make([]byte, 6*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	return data
}()

type message struct{ from, to, size int }

// exchange has each rank make its sends and receives in the order of the list: in one group, if grouped says so, or one by one.
func (b *bench) exchange(t *testing.T, m mode, grouped func(rank int) bool, messages ...message) {
	ctx, first := patient(t), rand.N(kib)
	require.NoError(t, b.each(func(r *benchRank) (err error) {
		stream := []*device.Stream{nil, r.streams[0]}[m]
		var calls []func(g *ccl.Group)
		var checks []func() error
		offset := 0
		for i, m := range messages {
			data, input, output := noise[first+i:][:m.size], r.input.Slice(offset, m.size), r.output.Slice(offset, m.size)
			if m.from == r.Rank() {
				err = errors.Join(err, r.Device().Copy(input, device.SpanOf(data)))
				calls = append(calls, func(g *ccl.Group) { g.Send(input, ccl.Uint8, m.to) })
			}
			if m.to == r.Rank() {
				calls = append(calls, func(g *ccl.Group) { g.Recv(output, ccl.Uint8, m.from) })
				checks = append(checks, func() error {
					got := make([]byte, m.size)
					if err := r.Device().Copy(device.SpanOf(got), output); err != nil || bytes.Equal(got, data) {
						return err
					}
					return fmt.Errorf("message %d, %+v, has wrong data", i, m)
				})
			}
			offset += m.size
		}
		if all := calls; grouped(r.Rank()) {
			calls = []func(*ccl.Group){func(g *ccl.Group) {
				for _, call := range all {
					call(g)
				}
			}}
		}
		for _, call := range calls {
			err = errors.Join(err, r.Group(ctx, stream, call))
		}
		err = errors.Join(err, r.wait(ctx))
		for _, check := range checks {
			err = errors.Join(err, check())
		}
		return err
	}))
}

func everyRank(int) bool { return true }

// checkPingPong has rank 0 send and receive in one group, while rank 1 needs the whole of one message before the other.
func checkPingPong(t *testing.T, b *bench) {
	stage := hybrid.StageBytes(b.comms[0])
	for _, size := range []int{stage/2 - 8, stage + 4099} {
		for _, m := range []mode{blocking, oneStream} {
			there, back := message{0, 1, size}, message{1, 0, size + 3}
			b.exchange(t, m, func(rank int) bool { return rank == 0 }, there, back)
			b.exchange(t, m, func(rank int) bool { return rank == 0 }, back, there)
		}
	}
}

// checkRelay has rank 0's group wait for a message that goes round through ranks 1 and 2, in either direction.
func checkRelay(t *testing.T, b *bench) {
	for _, size := range []int{mib / 2, hybrid.StageBytes(b.comms[0]) + 1} {
		for _, way := range [][2]int{{1, 2}, {2, 1}} {
			b.exchange(t, oneStream, func(rank int) bool { return rank == 0 }, message{0, way[0], size}, message{way[0], way[1], size}, message{way[1], 0, size})
		}
	}
}

// checkAllPairs has messages to the rank itself, within its island and beyond it in one group.
func checkAllPairs(t *testing.T, b *bench) {
	for _, size := range []int{1, 70_001, hybrid.StageBytes(b.comms[0]) / 2} {
		var messages []message
		for from := range b.ranks {
			for to := range b.ranks {
				messages = append(messages, message{from, to, size + to}, message{from, to, from})
			}
		}
		b.exchange(t, blocking, everyRank, messages...)
		b.exchange(t, oneStream, everyRank, messages...)
	}
}

func TestAGroupServesAPeerThatReceivesAndThenSends(t *testing.T) {
	eachLayout(t, checkPingPong, "ab", "aa tcp")
}

func TestAGroupHasMessagesInsideAndOutsideItsIsland(t *testing.T) {
	eachLayout(t, checkRelay, "aab")
	eachLayout(t, checkAllPairs, "aba", "aaa tcp")
}

// Three ranks of an island send each other a message, which a CPU's library buffers, and receive only after the collective.
func TestACollectiveTakesNoMessageForItsOwnData(t *testing.T) {
	b, ctx, want := newBench(t, "aaabb"), patient(t), []byte{201, 202, 203, 204}
	for _, name := range []string{"all_gather", "reduce_scatter", "reduce", "gather", "scatter", "alltoall", "alltoallv"} {
		for _, count := range []int{1, 10 * kib} {
			trial := b.trial(name, 0)
			trial.Count, trial.Root = count, 0
			require.NoError(t, b.each(func(r *benchRank) error {
				calls, err := r.load(blocking, trial)
				peers := slices.DeleteFunc([]int{0, 1, 2}, func(peer int) bool { return peer == r.Rank() || r.Rank() > 2 })
				for _, peer := range peers {
					err = errors.Join(err, r.Send(ctx, device.SpanOf(want), ccl.Uint8, peer, nil))
				}
				err = errors.Join(err, issue(ctx, calls))
				for _, peer := range peers {
					got := make([]byte, len(want))
					err = errors.Join(err, r.Recv(ctx, device.SpanOf(got), ccl.Uint8, peer, nil))
					assert.Equal(t, want, got, trial)
				}
				return errors.Join(err, r.verify(ctx, calls))
			}), trial)
		}
	}
}
