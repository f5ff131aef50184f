package pulse_test

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/cluster/health/pulse"
	"github.com/halyard/halyard/internal/testutil"
)

func start(t *testing.T, silence time.Duration, secrets ...string) []*pulse.Pulse {
	testutil.NoLeaks(t)
	all := make([]*pulse.Pulse, len(secrets))
	for rank, secret := range secrets {
		p, err := pulse.Listen(pulse.Config{Rank: rank, Size: len(all), Host: netip.MustParseAddr("127.0.0.1"), Secret: secret, Silence: silence})
		require.NoError(t, err)
		t.Cleanup(p.Close)
		all[rank] = p
	}
	for _, p := range all {
		require.NoError(t, p.Start(t.Context(), func(rank int) []byte { return all[rank].Address() }))
	}
	return all
}

func await(t *testing.T, p *pulse.Pulse, rank int, status pulse.Status, note []byte) {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		gotStatus, gotNote := p.Lookup(rank)
		assert.Equal(t, status, gotStatus, "rank %d", rank)
		assert.True(t, bytes.Equal(note, gotNote), "the note of rank %d", rank)
	}, 20*time.Second, time.Millisecond)
}

func TestTheLatestNoteReachesAll(t *testing.T) {
	all := start(t, time.Minute, make([]string, 3)...)
	longest := bytes.Repeat([]byte{7}, pulse.MaxNote)
	all[1].Post([]byte("first"))
	all[1].Post(longest)
	for _, p := range all {
		await(t, p, 1, pulse.Alive, longest)
	}
}

func TestLastNotesReachASlowRankWhoeverLeavesWhen(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			all, random := start(t, time.Minute, make([]string, 6)...), rand.New(rand.NewPCG(seed, 0))
			slow, delays := random.IntN(len(all)), random.Perm(len(all))
			testutil.All(t, len(all), func(rank int) error {
				if rank != slow {
					time.Sleep(time.Duration(delays[rank]*int(seed)) * 20 * time.Microsecond)
					all[rank].Post([]byte{byte(rank)})
					all[rank].Close()
				}
				return nil
			})
			for rank := range all {
				if rank != slow {
					await(t, all[slow], rank, pulse.Left, []byte{byte(rank)})
				}
			}
		})
	}
}

func TestARankWithTheWrongSecretIsNeverHeard(t *testing.T) {
	all := start(t, time.Second, "right", "right", "wrong")
	all[2].Post([]byte("let me in"))
	await(t, all[1], 2, pulse.Silent, nil)
}
