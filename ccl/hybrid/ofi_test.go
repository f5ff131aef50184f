//go:build cgo && ofi && integration

package hybrid_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func requireRDMA(t *testing.T, b *bench) (reason string) {
	route := testutil.Must(b.comms[0].Route(t.Context(), 1))(t)
	require.Equal(t, p2p.OFI, route.Transport, route)
	require.EqualValues(t, p2p.RDMA, route.Path, route)
	return route.Reason
}

func TestOFIInboxesOnTheTCPProvider(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_OFI_LIBRARY=libfabric.so.1", "HALYARD_NIC=lo") {
		return
	}
	eachLayout(t, func(t *testing.T, b *bench) {
		requireRDMA(t, b)
		b.checkRandomCalls(t)
		checkPingPong(t, b)
		checkAllPairs(t, b)
	}, "aa ofi", "aaaaa ofi")
	t.Run("allocations", func(t *testing.T) { checkAllocations(t, newBench(t, "aa ofi")) })
}

func readCounter(t *testing.T, path string) int {
	return testutil.Must(strconv.Atoi(strings.TrimSpace(string(testutil.Must(os.ReadFile(path))(t)))))(t)
}

func TestAnAllReduceOnSoftRoCEMovesItsDataByRDMAWrites(t *testing.T) {
	if os.Getenv("HALYARD_NIC") != "rxe0" {
		t.Skip("it needs Soft-RoCE, in the guest on which package integration runs it")
	}
	// The most that a packet carries, and that libfabric puts in a send.
	const longestPacket, longestSend = 4 * kib, 16 * kib
	count := func() (packets, sends, overTCP int) {
		const nic = "/sys/class/infiniband/rxe0/ports/1/hw_counters/"
		return readCounter(t, nic+"sent_pkts"), readCounter(t, nic+"rdma_sends"), readCounter(t, "/sys/class/net/lo/statistics/tx_bytes")
	}
	// The library keeps the NIC open from its first use on, which is no leak.
	require.NoError(t, testutil.Must(p2p.Open(p2p.Options{Transport: p2p.OFI}))(t).Close())
	b := newBench(t, "aa ofi")
	requireRDMA(t, b)
	packetsBefore, sendsBefore, overTCPBefore := count()
	require.NoError(t, b.try(patient(t), blocking, b.trial("all_reduce", 4*mib)))
	packets, sends, overTCP := count()
	packets -= packetsBefore
	sends -= sendsBefore
	overTCP -= overTCPBefore
	const moved = 2 * 4 * mib
	t.Logf("%d bytes took %d packets and %d sends, beside %d bytes of TCP", moved, packets, sends, overTCP)
	assert.GreaterOrEqual(t, packets, moved/longestPacket)
	assert.Less(t, sends, moved/longestSend/2, "sends carry only signals and their acknowledgements")
	assert.Less(t, overTCP, moved/16)
}
