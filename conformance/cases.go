package conformance

import (
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/verify/workload"
)

// maxRanks bounds the ranks of a case, and so the devices that it uses together.
const maxRanks = 4

type testCase struct {
	name  string
	run   func(r *rank)
	needs needs
	// ranks is the most that take part (default 1). They share a device if there is only one.
	ranks int
	// twoDevices says that it needs at least two that reach each other.
	twoDevices bool
	// twoRanks says that a collective case shows nothing with one.
	twoRanks bool
	// oneProcess makes the ranks goroutines of one process.
	oneProcess bool
	// besideCPUs gives the device to rank 0 alone, so that one card is enough. The others are CPU ranks.
	besideCPUs bool
	// apart makes each rank a machine of its own, to which no descriptor can be passed.
	apart bool
	// losesRank says that a rank dies on purpose.
	losesRank bool
	// failsComm says that a communicator fails on purpose, with calls in flight.
	failsComm bool
}

// needs lists what must be on. The first is what the case is about.
type needs []device.Capability

func (c testCase) isCollective() bool { return slices.Contains(c.needs, CapCollectives) }

// These tell the parent what there is, so they run before the cases that depend on it.
var (
	listCase    = testCase{name: "device/list", run: listDevices}
	libraryCase = testCase{name: "ccl/library", run: probeLibrary, needs: needs{CapCollectives}}
	sharingCase = testCase{name: "ccl/shared-device", run: shareOneDevice, needs: needs{CapCollectives}, ranks: 2}
)

func allCases() []testCase { return append(deviceCases(), collectiveCases()...) }

func deviceCases() []testCase {
	vmm, multicast := needs{device.CapVMM}, needs{device.CapMulticast, device.CapVMM}
	fabric := needs{device.CapFabric, device.CapVMM}
	values, graphs := needs{device.CapStreamValues}, needs{device.CapGraphs}
	return []testCase{
		listCase,
		{name: "device/claims", run: claimsAreTrue},
		{name: "device/reopen", run: reopenDevice},
		{name: "device/goroutines", run: useDevicesConcurrently},

		{name: "memory/alloc", run: allocEveryKind},
		{name: "memory/empty", run: useEmptyBuffers},
		{name: "memory/exhausted", run: allocTooMuch},
		{name: "memory/managed", run: shareManagedMemory, needs: needs{device.CapManagedMemory}},
		{name: "memory/foreign", run: wrapForeignMemory},
		{name: "memory/register", run: registerHostMemory, needs: needs{device.CapHostRegister}},
		{name: "memory/dmabuf", run: exportDMABufs, needs: needs{device.CapDMABuf}},

		{name: "copy/blocking", run: copyBlocking},
		{name: "copy/stream", run: copyOnStream},
		{name: "copy/slice-order", run: copyReadsSliceInOrder},
		{name: "copy/fill", run: fillEveryKind},
		{name: "copy/batch", run: copyBatches},
		{name: "copy/batch-order", run: batchKeepsOrder, needs: needs{device.CapBatchCopy}},

		{name: "stream/asynchronous", run: streamDefersWork},
		{name: "stream/order", run: streamKeepsOrder},
		{name: "stream/priority", run: usePriorityStream},
		{name: "stream/host-function", run: hostFunctionsRunInOrder},
		{name: "stream/failure", run: streamFailsAlone},
		{name: "stream/busy-close", run: closeWaitsForWork},
		{name: "stream/foreign", run: wrapForeignStream},

		{name: "event/query", run: eventFollowsItsRecord},
		{name: "event/wait", run: streamWaitsForEvent},
		{name: "event/timing", run: eventsMeasureTime},
		{name: "event/sleep", run: waitOnBareDriver},

		{name: "value/write", run: writeValues, needs: values},
		{name: "value/wait", run: waitForValues, needs: values},
		{name: "value/between-streams", run: signalBetweenStreams, needs: values},
		{name: "value/flushing-wait", run: signalBetweenStreams, needs: needs{device.CapStreamValues, device.CapRemoteWriteFlush}},

		{name: "graph/replay", run: replayCopies, needs: graphs},
		{name: "graph/kernel", run: replayKernel, needs: needs{device.CapGraphs, device.CapKernels}},
		{name: "graph/refusals", run: refuseInCapture, needs: graphs},
		{name: "graph/barrier", run: replayBarriers, needs: needs{device.CapGraphs, device.CapVMM, device.CapStreamValues}, ranks: maxRanks},

		{name: "peer/access", run: reachPeerDevice, needs: needs{device.CapPeerAccess}, twoDevices: true},
		{name: "ipc/share", run: shareByIPC, needs: needs{device.CapIPC}, ranks: 2},
		{name: "vmm/alias", run: mapOwnMemoryTwice, needs: vmm},
		{name: "vmm/flat-map", run: mapAllRanks, needs: vmm, ranks: maxRanks},
		{name: "vmm/admission", run: refuseStrangers, needs: needs{device.CapVMM, device.CapIPC}, ranks: 3},

		{name: "multicast/write", run: writeToTeam, needs: multicast, ranks: maxRanks, twoDevices: true},
		{name: "multicast/one-process", run: writeToTeam, needs: multicast, ranks: maxRanks, twoDevices: true, oneProcess: true},

		{name: "kernel/flat-sum", run: sumFlatMap, needs: needs{device.CapKernels, device.CapVMM}, ranks: maxRanks},
		{name: "kernel/multicast-store", run: storeToTeam, needs: append(needs{device.CapKernels}, multicast...), ranks: maxRanks, twoDevices: true},
		{name: "kernel/refusals", run: refuseBadModules, needs: needs{device.CapKernels}},

		{name: "symmem/alloc", run: allocSymmetric, needs: vmm, ranks: maxRanks},
		{name: "symmem/one-process", run: allocSymmetric, needs: vmm, ranks: maxRanks, oneProcess: true},
		{name: "symmem/map", run: mapSymmetric, needs: vmm, ranks: maxRanks},
		{name: "symmem/host-signals", run: signalFromHost, needs: vmm, ranks: maxRanks},
		{name: "symmem/stream-signals", run: signalFromStreams, needs: vmm, ranks: maxRanks},
		{name: "symmem/abort", run: abortReleasesWaits, needs: vmm, ranks: 2},
		{name: "symmem/dead-rank", run: surviveDeadRank, needs: vmm, ranks: 3, losesRank: true},

		{name: "fabric/flat-map", run: mapByFabric, needs: fabric, ranks: 3, apart: true},
		{name: "fabric/symmem", run: mapSymmetric, needs: fabric, ranks: maxRanks, twoDevices: true, apart: true},
		{name: "fabric/host-signals", run: signalFromHost, needs: fabric, ranks: 3, apart: true},
		{name: "fabric/stream-signals", run: signalFromStreams, needs: fabric, ranks: 3, apart: true},
		{name: "fabric/graph-barrier", run: replayBarriers, needs: append(fabric, device.CapGraphs, device.CapStreamValues), ranks: maxRanks, apart: true},
		{name: "fabric/abort", run: abortReleasesWaits, needs: fabric, ranks: 2, apart: true},
		{name: "fabric/dead-rank", run: surviveDeadRank, needs: fabric, ranks: 3, losesRank: true, apart: true},
		{name: "fabric/faults", run: sweepSetUp, needs: fabric, ranks: 2, apart: true},

		{name: "faults/set-up", run: sweepSetUp, needs: vmm, ranks: maxRanks},
		{name: "faults/teardown", run: sweepTeardown, needs: vmm, ranks: maxRanks},
		{name: "faults/multicast-bind", run: sweepBind, needs: multicast, ranks: 2, twoDevices: true},

		{name: "leak/memory", run: leakMemory},
		{name: "leak/objects", run: leakObjects},
		{name: "leak/sharing", run: leakSharing, needs: vmm, ranks: 2},
		{name: "leak/ipc", run: leakIPC, needs: needs{device.CapIPC}, ranks: 2},

		{name: "hybrid/all_reduce", run: joinCPUs("all_reduce", largeBytes), ranks: 3, besideCPUs: true},
		{name: "hybrid/alltoall", run: joinCPUs("alltoall", 1<<20), ranks: 3, besideCPUs: true},
		{name: "hybrid/sendrecv", run: joinCPUs("sendrecv", largeBytes), ranks: 3, besideCPUs: true},
		{name: "rma/put-signal", run: putFromStream, ranks: 2, besideCPUs: true},
		{name: "p2p/write", run: deliverByEngine(writeWithNotification), ranks: 2, besideCPUs: true},
		{name: "p2p/message", run: deliverByEngine(sendMessage), ranks: 2, besideCPUs: true},
	}
}

func collectiveCases() []testCase {
	library := needs{CapCollectives}
	with := func(c device.Capability) needs { return needs{c, CapCollectives} }
	cases := []testCase{libraryCase, sharingCase, {name: "ccl/claims", run: libraryClaimsAreTrue, needs: library}}
	for _, collective := range workload.Collectives {
		cases = append(cases, testCase{name: "ccl/" + collective.String(), run: tryCollective(collective), needs: library, ranks: maxRanks})
	}
	return append(cases, []testCase{
		{name: "ccl/fp8", run: reduceFP8, needs: with(ccl.CapFP8), ranks: maxRanks},
		{name: "ccl/bool", run: tryBool, needs: library, ranks: 3},
		{name: "ccl/int16", run: reduceInt16, needs: with(ccl.CapInt16), ranks: 3},
		{name: "ccl/bitwise", run: reduceBitwise, needs: with(ccl.CapBitwise), ranks: 3},
		{name: "ccl/pre-multiply", run: preMultiply, needs: with(ccl.CapPreMultiply), ranks: 3},
		{name: "ccl/average", run: averageExtremes, needs: library, ranks: 3},
		{name: "ccl/lone-average", run: averageAlone, needs: library},
		{name: "ccl/odd-team", run: tryOddTeam, needs: library, ranks: 3, twoRanks: true},
		{name: "ccl/uneven-parts", run: exchangeUnevenParts, needs: library, ranks: 3},
		{name: "ccl/uneven-counts", run: tryUnevenCounts, failsComm: true, needs: library, ranks: 3},
		{name: "ccl/barrier", run: barrierHoldsEveryRank, needs: library, ranks: 3},
		{name: "ccl/messages", run: passMessages, needs: library, ranks: 3, twoRanks: true},
		{name: "ccl/group", run: runGroups, needs: library, ranks: 3},
		{name: "ccl/group-overlap", run: refuseOverlapInGroups, needs: library, ranks: 2},
		{name: "ccl/stream-order", run: collectivesKeepStreamOrder, needs: library, ranks: 2},
		{name: "ccl/two-streams", run: callsKeepOrderAcrossStreams, needs: library, ranks: 2},
		{name: "ccl/host-memory", run: tryHostMemory, needs: library, ranks: 2},
		{name: "ccl/blocking", run: tryBlockingOption, needs: library, ranks: 2},
		{name: "ccl/one-process", run: tryInOneProcess, needs: library, ranks: maxRanks, twoRanks: true, oneProcess: true},
		{name: "ccl/split", run: splitCommunicator, needs: library, ranks: maxRanks},

		{name: "ccl/mem-alloc", run: useLibraryMemory, needs: with(ccl.CapMemAlloc), ranks: 2},
		{name: "ccl/register", run: useRegistrations, needs: with(ccl.CapRegister), ranks: 2},
		{name: "ccl/window", run: useWindows, needs: with(ccl.CapWindowRegister), ranks: maxRanks},

		{name: "ccl/graph", run: replayCollectives, needs: with(ccl.CapGraphs), ranks: maxRanks},

		{name: "ccl/close", run: closeIsLocal, failsComm: true, needs: library, ranks: 3},
		{name: "ccl/abort", run: abortEndsCollectives, failsComm: true, needs: library, ranks: 3},
		{name: "ccl/mismatch", run: refuseMismatches, failsComm: true, needs: library, ranks: 3, twoRanks: true},
		{name: "ccl/late-rank", run: nameLateRank, failsComm: true, needs: library, ranks: 3, twoRanks: true},
		{name: "ccl/cancel", run: cancelWaitingCall, failsComm: true, needs: library, ranks: 2, twoRanks: true},
		{name: "ccl/cancel-first-call", run: cancelFirstCall, needs: with(ccl.CapSafeAbort), ranks: 2, twoRanks: true},
		{name: "ccl/dead-rank", run: surviveKilledRank, failsComm: true, needs: library, ranks: 3, twoRanks: true, losesRank: true},
		{name: "ccl/leak", run: leakCommunicators, needs: library, ranks: 2},
	}...)
}

func coveredCapabilities() (all []device.Capability) {
	for _, c := range allCases() {
		all = append(all, c.needs...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
