package halyard_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/testutil"
)

// BenchmarkRecovery times 8 CPU ranks from the kill of one until every survivor has a verified all-reduce.
func BenchmarkRecovery(b *testing.B) {
	for _, victim := range []int{0, 5} {
		b.Run(fmt.Sprint("rank ", victim), func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				ranks := testutil.StartJob(b, "recover", 8)
				for _, p := range ranks {
					p.Line()
				}
				killed, last := time.Now(), int64(0)
				ranks[victim].Signal(syscall.SIGKILL)
				for _, p := range slices.Delete(ranks, victim, victim+1) {
					last = max(last, testutil.Must(strconv.ParseInt(p.Finish(0), 10, 64))(b))
				}
				times = append(times, time.Unix(0, last).Sub(killed))
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "ms/median")
			b.ReportMetric(times[len(times)-1].Seconds()*1000, "ms/worst")
		})
	}
}

// recoverOnce all-reduces until that fails, shrinks, and prints when the next all-reduce was right.
func recoverOnce(ctx context.Context) error {
	rank, err := halyard.Init(ctx, halyard.Options{Backend: "host"})
	if err != nil {
		return err
	}
	total := []int{0}
	for calls := 0; ccl.AllReduce(ctx, rank.Comm, []int{1}, total, ccl.Sum) == nil; calls++ {
		if calls == 100 {
			fmt.Println("ready")
		}
	}
	if err := rank.Shrink(ctx); err != nil {
		return err
	}
	if err := ccl.AllReduce(ctx, rank.Comm, []int{1}, total, ccl.Sum); err != nil || total[0] != 7 {
		return fmt.Errorf("the sum is %d: %w", total[0], err)
	}
	fmt.Println(time.Now().UnixNano())
	if err := rank.Job.Barrier(ctx); err != nil { // so that no exit takes a core from the others
		return err
	}
	return rank.Close()
}

// BenchmarkInit times Init of many ranks over TCP. Rank 0 has a process of its own, whose descriptors it counts.
func BenchmarkInit(b *testing.B) {
	for _, size := range []int{51, 512} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				address, ranks := testutil.FreeAddress(b), make([]*halyard.Rank, size-1)
				first := testutil.Start(b, "hold", append(testutil.Place("large", 0, size), "HALYARD_ADDRESS="+address))
				testutil.All(b, size-1, func(i int) (err error) {
					ranks[i], err = halyard.Init(b.Context(), halyard.Options{Backend: "host", Rank: i + 1, Size: size, Job: "large", Address: address, Transport: "tcp"})
					return err
				})
				b.StopTimer()
				first.Line()
				held := testutil.Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", first.Process.Pid)))(b)
				b.ReportMetric(float64(len(held))/float64(size), "descriptors/rank")
				testutil.All(b, size-1, func(i int) error { return ranks[i].Close() })
				require.Empty(b, first.Finish(0))
				b.StartTimer()
			}
		})
	}
}

// holdJob keeps its place until another rank has left.
func holdJob(ctx context.Context) error {
	rank, err := halyard.Init(ctx, halyard.Options{Backend: "host", Transport: "tcp"})
	if err != nil {
		return err
	}
	fmt.Println("ready")
	_ = rank.Job.Barrier(ctx) // no other rank comes to it
	return rank.Close()
}
