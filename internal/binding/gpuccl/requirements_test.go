//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// What tryFeatures reports on beside the capabilities.
const (
	average   device.Capability = "average"
	bfloat16  device.Capability = "bfloat16"
	exchanges device.Capability = "exchanges"
)

// reasons says of each feature why it was refused, or "" if it worked.
type reasons map[device.Capability]string

// tryFeatures runs every collective, uses every optional feature, and prints its reasons.
func tryFeatures(ctx context.Context, p *process) error {
	p.Trace()
	c, err := p.newComm(ctx)
	if err != nil {
		return err
	}
	if err := verifyOnDevice(ctx, c, everyCollective()...); err != nil {
		return err
	}
	found := reasons{ccl.CapSafeAbort: c.Supports(ccl.CapSafeAbort).Reason, exchanges: ""}
	called := func(name string) bool {
		return slices.ContainsFunc(p.Calls(), func(call string) bool { return strings.EqualFold(call, p.library()+name) })
	}
	if !called("AllToAll") && !called("Gather") && !called("Scatter") {
		found[exchanges] = "by messages"
	} else if !called("AllToAll") || !called("Gather") || !called("Scatter") {
		return errors.New("only some of the library's exchanges were used")
	}
	if found[ccl.CapSafeAbort] == "" && !called("AllReduce:late") {
		return errors.New("the communicator is a blocking one, and says that it is not")
	}
	shareable, err := p.device.Alloc(device.ShareableMemory, room)
	if err != nil {
		return err
	}
	for _, feature := range []struct {
		name device.Capability
		use  func() error
	}{
		{average, func() error { return verifyOnDevice(ctx, c, allReduce(ccl.Float32, ccl.Avg)) }},
		{bfloat16, func() error { return verifyOnDevice(ctx, c, allReduce(ccl.BFloat16, ccl.Sum)) }},
		{ccl.CapFP8, func() error {
			return verifyOnDevice(ctx, c, allReduce(ccl.Float8E4M3, ccl.Max), allReduce(ccl.Float8E5M2, ccl.Sum))
		}},
		{ccl.CapMemAlloc, func() error { return closed(c.MemAlloc(room)) }},
		{ccl.CapRegister, func() error { return closed(c.Register(shareable.Span())) }},
		{ccl.CapWindowRegister, func() error { return closed(c.WindowRegister(ctx, shareable.Span(), ccl.WindowOptions{})) }},
	} {
		err := feature.use()
		found[feature.name] = ""
		if errors.Is(err, errs.ErrNotSupported) {
			found[feature.name] = err.Error()
		} else if err != nil {
			return err
		}
		if feature.name != average && feature.name != bfloat16 && !c.Supports(feature.name).Supported && err == nil {
			return fmt.Errorf("%s is off, and yet it works", feature.name)
		}
	}
	text, err := json.Marshal(found)
	fmt.Println(string(text))
	return errors.Join(err, verifyOnDevice(ctx, c, allReduce(ccl.Int32, ccl.Sum)), shareable.Close(), c.Close())
}

func closed[T interface{ Close() error }](object T, err error) error {
	if err != nil {
		return err
	}
	return object.Close()
}

// featuresOf runs a job with one setting for each rank, and returns the reasons that all share.
func featuresOf(t *testing.T, m mode, settings ...string) (found reasons) {
	name, ranks := rand.Text(), make([]*testutil.Process, len(settings))
	for rank, setting := range settings {
		ranks[rank] = testutil.Start(t, "features", append(testutil.Place(name, rank, len(ranks)), m.variable(), setting))
	}
	output := ranks[0].Finish(0)
	for _, p := range ranks[1:] {
		assert.Equal(t, output, p.Finish(0))
	}
	require.NoError(t, json.Unmarshal([]byte(output), &found), output)
	return found
}

type release struct {
	code int
	name string
}

func TestFeaturesJustBelowAtAndAboveEachVersion(t *testing.T) {
	testutil.Long(t)
	always, never := release{}, release{code: 1 << 30}
	for m, library := range map[mode]struct {
		since    map[device.Capability]release
		releases []release
	}{
		nccl: {
			map[device.Capability]release{
				average: {21003, "2.10.3"}, bfloat16: {21003, "2.10.3"}, ccl.CapSafeAbort: {21403, "2.14.3"},
				ccl.CapMemAlloc: {21901, "2.19.1"}, ccl.CapRegister: {21901, "2.19.1"}, ccl.CapFP8: {22403, "2.24.3"},
				ccl.CapWindowRegister: {22703, "2.27.3"}, exchanges: {code: 22803},
			},
			[]release{
				{2703, "2.7.3"}, {2704, "2.7.4"}, {2708, "2.7.8"}, {2804, "2.8.4"}, {20906, "2.9.6"},
				{21002, "2.10.2"}, {21003, "2.10.3"}, {21004, "2.10.4"}, {21303, "2.13.3"}, {21304, "2.13.4"}, {21305, "2.13.5"},
				{21402, "2.14.2"}, {21403, "2.14.3"}, {21404, "2.14.4"}, {21900, "2.19.0"}, {21901, "2.19.1"}, {21902, "2.19.2"},
				{22402, "2.24.2"}, {22403, "2.24.3"}, {22404, "2.24.4"}, {22702, "2.27.2"}, {22703, "2.27.3"}, {22704, "2.27.4"},
				{22802, "2.28.2"}, {22803, "2.28.3"}, {22804, "2.28.4"}, {30000, "3.0.0"},
			},
		},
		mccl: {
			map[device.Capability]release{
				average: always, bfloat16: always, exchanges: always, ccl.CapSafeAbort: never, ccl.CapFP8: never,
				ccl.CapMemAlloc: {23004, "2.30.4"}, ccl.CapRegister: {23004, "2.30.4"}, ccl.CapWindowRegister: {23004, "2.30.4"},
			},
			[]release{{21605, "2.16.5"}, {23003, "2.30.3"}, {23004, "2.30.4"}, {23005, "2.30.5"}},
		},
	} {
		for _, loaded := range library.releases {
			t.Run(string(m)+" "+loaded.name, func(t *testing.T) {
				found := featuresOf(t, m, m.version(loaded.code), m.version(loaded.code))
				require.Len(t, found, len(library.since))
				for feature, needed := range library.since {
					assert.Equal(t, loaded.code >= needed.code, found[feature] == "", "%s: %s", feature, found[feature])
					if loaded.code < needed.code && needed.name != "" {
						assert.Contains(t, found[feature], fmt.Sprintf("needs %s %s or later, and %s is loaded", strings.ToUpper(m.library()), needed.name, loaded.name))
					}
				}
			})
		}
	}
}

func TestALibraryWithoutSendIsRefused(t *testing.T) {
	assert.Contains(t, probed(t, nccl, nccl.version(2702)).Reason, "needs NCCL 2.7.3 or later, and 2.7.2 is loaded")
	assert.Contains(t, probed(t, mccl, "HALYARD_SIM_HIDE=mcclSend").Reason, "has no mcclSend")
}

func TestFeaturesNeedTheSymbolsToo(t *testing.T) {
	for symbol, feature := range map[string]device.Capability{
		"ncclMemFree": ccl.CapMemAlloc, "ncclCommRegister": ccl.CapRegister, "ncclCommWindowDeregister": ccl.CapWindowRegister,
		"ncclCommInitRankConfig": ccl.CapSafeAbort, "ncclGather": exchanges, "ncclCommFinalize": "", "ncclGetLastError": "",
		"mcclMemAlloc": ccl.CapMemAlloc, "mcclCommWindowRegister": ccl.CapWindowRegister, "mcclAllToAll": exchanges,
	} {
		t.Run(symbol, func(t *testing.T) {
			m, hide := mode(symbol[:len(nccl)]), "HALYARD_SIM_HIDE="+symbol
			for name, reason := range featuresOf(t, m, hide, hide) {
				switch {
				case name == feature && name != exchanges:
					assert.Contains(t, reason, "has no "+symbol)
				case m == nccl || name != ccl.CapFP8 && name != ccl.CapSafeAbort:
					assert.Equal(t, name == feature, reason != "", "%s: %s", name, reason)
				}
			}
		})
	}
}

func TestRanksOnDifferentVersionsGetOneResult(t *testing.T) {
	found := featuresOf(t, nccl, nccl.version(23203), nccl.version(22602), nccl.version(21805))
	assert.Contains(t, found[ccl.CapWindowRegister], "rank 1: needs NCCL 2.27.3 or later, and 2.26.2 is loaded")
	assert.Contains(t, found[ccl.CapMemAlloc], "rank 2: needs NCCL 2.19.1 or later, and 2.18.5 is loaded")
	assert.Contains(t, found[ccl.CapFP8], "rank 2: needs NCCL 2.24.3")
	assert.NotEmpty(t, found[exchanges])
	assert.Empty(t, found[average]+found[ccl.CapSafeAbort])

	found = featuresOf(t, nccl, nccl.version(2708), nccl.version(23203))
	for _, feature := range []device.Capability{average, bfloat16, ccl.CapSafeAbort, ccl.CapRegister} {
		assert.Contains(t, found[feature], "2.7.8 is loaded")
	}

	found = featuresOf(t, mccl, mccl.version(23004), mccl.version(21605))
	assert.Contains(t, found[ccl.CapWindowRegister], "rank 1: needs MCCL 2.30.4 or later, and 2.16.5 is loaded")
	assert.Empty(t, found[exchanges])
}

func TestBlockingCommunicatorsAreReported(t *testing.T) {
	assert.Contains(t, featuresOf(t, ncclBlocking, "", "")[ccl.CapSafeAbort], "the option Blocking is set")
	assert.Contains(t, featuresOf(t, nccl, "", "NCCL_COMM_BLOCKING=1")[ccl.CapSafeAbort], "rank 1: NCCL_COMM_BLOCKING=1")
	assert.Contains(t, featuresOf(t, ncclBlocking, "NCCL_COMM_BLOCKING=0", "NCCL_COMM_BLOCKING=0")[ccl.CapSafeAbort], "the option Blocking is set")
}

func TestMCCLWindowsNeedTheShim(t *testing.T) {
	found := featuresOf(t, mccl, "HALYARD_MACA_SHIM=", "HALYARD_MACA_SHIM=")
	assert.Contains(t, found[ccl.CapWindowRegister], "make maca-shim")
	assert.Empty(t, found[ccl.CapMemAlloc]+found[ccl.CapRegister])
}

func TestFP8NeedsHopperOnEveryRank(t *testing.T) {
	found := featuresOf(t, nccl, "", "HALYARD_SIM_COMPUTE_MAJOR=8")
	assert.Contains(t, found[ccl.CapFP8], "rank 1: NCCL reduces 8-bit floats only from compute capability 9, and the GPU has 8")
}
