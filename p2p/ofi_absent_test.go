package p2p_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sysfs"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// The tests here need no libfabric.

// ofiRemedy is replaced where the transport is built.
var ofiRemedy = "-tags ofi"

// onAServer gives the test a machine with eight GPUs and eight NICs.
func onAServer(t *testing.T) {
	tree := &sysfs.Tree{Root: t.TempDir()}
	tree.Server()
	require.NoError(t, tree.Err())
	p2p.InventMachine(t, tree.Root)
}

// fromAfar returns the engine as a peer on another machine, which shm cannot reach.
func (s *side) fromAfar(metadata []byte) *p2p.Peer {
	m := testutil.Must(wire.ParseMetadata(metadata))(s.tb)
	require.Equal(s.tb, "shm", m.Endpoints[0].Transport)
	m.Endpoints = m.Endpoints[1:]
	return testutil.Must(s.AddPeer(m.Encode()))(s.tb)
}

func connectedBy(t *testing.T, peer *p2p.Peer, want p2p.Transport) (reason string) {
	t.Helper()
	require.NoError(t, peer.Connect(testContext(t)))
	got, reason := peer.Transport()
	require.Equal(t, want, got, reason)
	return reason
}

func TestAMissingOFIIsAnErrorIfNamedAndAWarningBesideANIC(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_OFI_LIBRARY=/nowhere/libfabric.so.1") {
		return
	}
	testutil.NoLeaks(t)
	err := testutil.Failure(p2p.Open(p2p.Options{Transport: p2p.OFI}))
	assert.ErrorContains(t, err, `the transport "ofi": `)
	assert.ErrorContains(t, err, ofiRemedy)

	var log strings.Builder
	options := p2p.Options{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	assert.NotContains(t, connectedBy(t, newSide(t, options, goSlice).fromAfar(open(t, options).Metadata()), p2p.TCP), "ofi")
	assert.Empty(t, log.String())

	onAServer(t)
	assert.Contains(t, connectedBy(t, newSide(t, options, goSlice).fromAfar(open(t, options).Metadata()), p2p.TCP), ofiRemedy)
	assert.Contains(t, log.String(), ofiRemedy)
}

func TestOFIIsNeverTakenBesideTLS(t *testing.T) {
	testutil.Refused(t, testutil.Failure(p2p.Open(p2p.Options{Transport: p2p.OFI, TLS: newTLSConfig()})), errs.ErrInvalidArgument, "cannot encrypt")
	onAServer(t)
	options := p2p.Options{TLS: newTLSConfig()}
	assert.Contains(t, connectedBy(t, newSide(t, options, goSlice).fromAfar(open(t, options).Metadata()), p2p.TCP), "cannot encrypt")
}
