package p2p_test

import (
	"context"
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/inline"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// inlineRig writes to data at the target, and signals word.
type inlineRig struct {
	*rig
	inline.Writer
	data, word device.Span
	region     *p2p.Region // of data
}

func newInlineRig(t *testing.T, s setup, size int) *inlineRig {
	testutil.NoLeaks(t)
	r := &inlineRig{rig: &rig{setup: s, from: newSide(t, s.options, s.local), to: newSide(t, s.options, s.remote)}}
	r.data, r.word = r.to.alloc(size), r.to.alloc(8)
	r.region = testutil.Made(r.to.Register(r.data, p2p.RegionOptions{Name: "data", Access: p2p.ReadWrite}))(t)
	testutil.Made(r.to.Register(r.word, p2p.RegionOptions{Name: "word", Access: p2p.ReadWrite}))(t)
	r.peer = r.from.add(r.to)
	r.Writer = inline.Open(r.peer, "data", "word")
	require.Zero(t, r.Write(nil, 0, 0, 1), "nothing is connected yet")
	require.NoError(t, r.peer.Write(testContext(t)))
	require.NoError(t, r.peer.Read(testContext(t), p2p.Piece{Local: r.from.zeros(1), Remote: r.region.Key(), Len: 1}))
	return r
}

func (r *inlineRig) outcome(t *testing.T, number uint64) error {
	r.Await(testContext(t), number)
	landed, err := r.Landed(number)
	require.Equal(t, err == nil, landed)
	return err
}

func (r *inlineRig) hasSignals(t *testing.T, sum uint64) {
	holds(t, r.word, binary.LittleEndian.AppendUint64(nil, sum))
}

func TestOnlyShortWritesOnPlainTCPAreInline(t *testing.T) {
	for _, s := range setups {
		t.Run(s.name, func(t *testing.T) {
			r := newInlineRig(t, s, 8*kib)
			assert.Zero(t, r.Write(make([]byte, wire.MaxInline+1), 0, 0, 1))
			assert.Equal(t, s.path == p2p.Sockets && s.options.TLS == nil, r.Write(make([]byte, wire.MaxInline), 0, 0, 1) != 0)
		})
	}
}

func TestInlineWritesWaitForNoStalledPeerAndLandInOrder(t *testing.T) {
	const count, size = 4000, wire.MaxInline - 1 // more than a socket holds
	r, content := newInlineRig(t, sockets, count*size), random(1, count*size)
	resume := p2p.Stall(t, r.to.Engine)
	source := make([]byte, size)
	for i := range count {
		copy(source, content[i*size:])
		require.EqualValues(t, 2*i+1, r.Write([]byte("overwritten"), i*size, 0, 1))
		require.EqualValues(t, 2*i+2, r.Write(source, i*size, 0, 2))
	}
	brief, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	r.Await(brief, 1)
	assert.False(t, testutil.Must(r.Landed(1))(t))
	resume()
	require.NoError(t, r.outcome(t, 2*count))
	holds(t, r.data, content)
	r.hasSignals(t, 3*count)
}

func TestARefusedInlineWriteLetsNoLaterSignalThrough(t *testing.T) {
	for name, refuse := range map[string]func(*inlineRig) uint64{
		"closed":           func(r *inlineRig) uint64 { _ = r.region.Close(); return r.Write([]byte{2}, 0, 0, 1) },
		"outside":          func(r *inlineRig) uint64 { return r.Write([]byte{2, 2}, 7, 0, 1) },
		"a signal outside": func(r *inlineRig) uint64 { return r.Write([]byte{2}, 0, 8, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newInlineRig(t, sockets, 8)
			require.NoError(t, r.outcome(t, r.Write([]byte{1}, 0, 0, 1)))
			resume := p2p.Stall(t, r.to.Engine)
			refused, later := refuse(r), r.Write(nil, 0, 0, 1)
			resume()
			require.ErrorIs(t, r.outcome(t, refused), errs.ErrPeerLost)
			require.ErrorIs(t, r.outcome(t, later), errs.ErrPeerLost)
			require.NoError(t, r.outcome(t, 1))
			assert.ErrorContains(t, r.to.nextLoss().Err, "inline write was refused")
			holds(t, r.data, []byte{1, 0, 0, 0, 0, 0, 0, 0})
			r.hasSignals(t, 1)
		})
	}
}

func TestAPeerThatClosesSaysWhichInlineWritesHaveLanded(t *testing.T) {
	r := newInlineRig(t, sockets, 8)
	number := r.Write([]byte{1}, 0, 0, 1)
	require.NoError(t, r.to.add(r.from).WaitValue(testContext(t), r.to.register(r.word, p2p.Private), 0, 1))
	require.NoError(t, r.to.Close())
	<-r.peer.Gone()
	require.NoError(t, r.outcome(t, number))
	assert.Zero(t, r.Write(nil, 0, 0, 1))
}

func TestASilentPeerFailsAnInlineWrite(t *testing.T) {
	s := sockets
	s.options.PeerTimeout = time.Second
	r := newInlineRig(t, s, 8)
	p2p.Stall(t, r.to.Engine)
	require.ErrorContains(t, r.outcome(t, r.Write(nil, 0, 0, 1)), "timed out")
}
