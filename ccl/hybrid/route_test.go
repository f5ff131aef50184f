package hybrid_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func TestARouteSaysWhatCarriesTheDataAndWhy(t *testing.T) {
	for _, c := range []struct {
		layout string
		rank   int
		want   ccl.Route
	}{
		{"aab", 1, ccl.Route{Library: "a", Reason: "the rank is in this one's island"}},
		{"ab", 0, ccl.Route{Library: "hybrid", Reason: "it is this rank"}},
		{"aab", 2, ccl.Route{Library: "hybrid", Transport: p2p.SHM, Path: string(p2p.SameProcess), Reason: "process"}},
		{"aa tcp", 1, ccl.Route{Library: "hybrid", Transport: p2p.TCP, Path: string(p2p.Sockets), Reason: "tcp is required"}},
		{"aa auto", 1, ccl.Route{Library: "hybrid", Transport: p2p.TCP, Path: string(p2p.Sockets), Reason: "the ranks share no machine"}},
	} {
		t.Run(c.layout, func(t *testing.T) {
			b := newBench(t, c.layout)
			got := testutil.Must(b.comms[0].Route(t.Context(), c.rank))(t) // while no other rank makes a call
			assert.Contains(t, got.Reason, c.want.Reason)
			got.Reason = c.want.Reason
			assert.Equal(t, c.want, got)
			require.NoError(t, b.try(patient(t), blocking, b.trial("alltoall", kib)))
			if got.Transport != "" {
				assert.Equal(t, []p2p.Transport{got.Transport}, b.comms[0].Transports())
			}
		})
	}
}

func TestARouteNeedsARankAndAWorkingCommunicator(t *testing.T) {
	comm := newComms(t, "ab")[0]
	for _, rank := range []int{-1, 2} {
		testutil.Refused(t, testutil.Failure(comm.Route(t.Context(), rank)), errs.ErrInvalidArgument, "there is no rank")
	}
	comm.Abort(errors.New("enough"))
	testutil.Refused(t, testutil.Failure(comm.Route(t.Context(), 1)), errs.ErrAborted, "enough")
	require.NoError(t, comm.Close())
	assert.ErrorIs(t, testutil.Failure(comm.Route(t.Context(), 1)), errs.ErrClosed)
}
