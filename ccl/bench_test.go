package ccl_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/testutil"
)

// With one rank there is nobody to wait for, which leaves the cost of the checks.
func BenchmarkCallOverhead(b *testing.B) {
	ctx := b.Context()
	comm := testutil.Made(halyard.Init(ctx, halyard.Options{Backend: "host", Size: 1}))(b).Comm
	span := testutil.Made(comm.MemAlloc(16))(b).Span()
	send, recv := span.Slice(0, 8), span.Slice(8, 8)
	b.ReportAllocs()
	for b.Loop() {
		if err := comm.AllReduce(ctx, send, recv, ccl.Float32, ccl.Sum, nil); err != nil {
			require.NoError(b, err)
		}
	}
}

// Two processes take turns on a communicator with a recorder and on one without, as the bridge makes for an island.
func BenchmarkRecorder(b *testing.B) {
	for b.Loop() {
		ranks := testutil.StartJob(b, "recorded", 2)
		var with, without float64
		_, err := fmt.Sscan(ranks[0].Finish(0), &with, &without)
		require.NoError(b, err)
		ranks[1].Finish(0)
		b.ReportMetric(with, "ns/recorded")
		b.ReportMetric(without, "ns/unrecorded")
		b.ReportMetric(with/without, "ratio")
	}
}

// timeRecorder prints the median times of an 8-byte all-reduce, with the recorder and without.
func timeRecorder(ctx context.Context) error {
	const pairs, rounds, calls = 16, 25, 2000
	rank, err := halyard.Init(ctx, halyard.Options{Backend: "host"})
	if err != nil {
		return err
	}
	send, recv := device.SpanOf(make([]float32, 2)), device.SpanOf(make([]float32, 2))
	var times [2][]float64
	for range pairs { // the latency of a communicator depends on where its pages lie
		for i, setUp := range []context.Context{ctx, health.Inner(ctx)} {
			comm, err := ccl.New(setUp, rank.Job, rank.Device, ccl.Options{})
			if err != nil {
				return err
			}
			for range rounds {
				began := time.Now()
				for range calls {
					if err := comm.AllReduce(ctx, send, recv, ccl.Float32, ccl.Sum, nil); err != nil {
						return err
					}
				}
				times[i] = append(times[i], float64(time.Since(began))/calls)
			}
			if err := comm.Close(); err != nil {
				return err
			}
		}
	}
	for _, own := range times {
		fmt.Println(slices.Sorted(slices.Values(own))[len(own)/2])
	}
	return rank.Close()
}
