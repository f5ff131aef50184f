package hybrid_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	devicedriver "github.com/halyard/halyard/device/driver"
	devicehost "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

func TestRandomCollectivesOnIslandsOfEveryShape(t *testing.T) {
	for _, layout := range []string{"ab", "abc", "aabab", "abcabdbe"} {
		t.Run(layout, func(t *testing.T) { newBench(t, layout).checkRandomCalls(t) })
	}
}

func TestRandomCollectivesOverTCP(t *testing.T) {
	for islands := 2; islands <= 9; islands++ {
		t.Run(strconv.Itoa(islands), func(t *testing.T) {
			if islands > 3 && islands != 6 {
				testutil.Long(t)
			}
			newBench(t, strings.Repeat("a", islands)+" tcp").checkRandomCalls(t)
		})
	}
}

func TestCollectivesOfManyChunks(t *testing.T) {
	// Each is enough for a broadcast to take the chain.
	for islands, size := range map[string]int{"abc": 5 << 20, "aba": 5 << 20} {
		b := newBench(t, islands)
		for i, collective := range workload.Collectives {
			for _, inPlace := range []bool{false, true} {
				trial := workload.Trial{Collective: collective, Type: ccl.Int64, Root: i % 3, InPlace: inPlace, Count: size/8/collective.Blocks(3) + 1}
				require.NoError(t, b.try(t.Context(), blocking, trial), islands)
			}
		}
	}
}

func TestEveryRankGetsTheSameBits(t *testing.T) {
	comms := newComms(t, "abcabd")
	for _, count := range []int{7, 100_003} {
		results := make([][]float32, len(comms))
		testutil.All(t, len(comms), func(rank int) error {
			for i := range count {
				results[rank] = append(results[rank], 1/float32(3+rank*rank+i%1000))
			}
			return ccl.AllReduce(t.Context(), comms[rank], results[rank], results[rank], ccl.Avg)
		})
		for _, result := range results[1:] {
			require.Equal(t, results[0], result)
		}
	}
}

func TestASplitTakesTheLibraryWhereOneWillDo(t *testing.T) {
	comms := newComms(t, "aabc")
	testutil.All(t, len(comms), func(rank int) error {
		sub, err := comms[rank].Split(t.Context(), rank/2, 0)
		if err != nil {
			return err
		}
		assert.Equal(t, []string{"a", "hybrid"}[rank/2], sub.Library())
		return errors.Join(sub.Barrier(t.Context(), nil), sub.Close())
	})
}

type backendWithoutLibrary struct{ devicedriver.Driver }

func (backendWithoutLibrary) Name() string { return "bare" }

func TestADeviceWithNoLibraryIsAnIslandOfOne(t *testing.T) {
	testutil.NoLeaks(t)
	dev := testutil.Open(t, backendWithoutLibrary{devicehost.Driver()}, 0)
	for _, size := range []int{1, 3} {
		groups := testutil.Groups(t, size)
		testutil.All(t, size, func(rank int) error {
			comm, err := ccl.New(t.Context(), groups[rank], dev, ccl.Options{})
			if err != nil {
				return err
			}
			sum := []int{0}
			err = ccl.AllReduce(t.Context(), comm, []int{2}, sum, ccl.Sum)
			assert.Equal(t, 2*size, sum[0])
			return errors.Join(err, comm.Close())
		})
	}
}

func TestRanksThatCloseAsSoonAsTheyAreDoneFailNobody(t *testing.T) {
	testutil.NoLeaks(t)
	for round := range 20 {
		name := t.Name() + t.TempDir()
		testutil.All(t, 4, func(rank int) error {
			r, err := halyard.Init(t.Context(), halyard.Options{Backend: "host", Rank: rank, Size: 4, Job: name, Transport: "tcp"})
			if err != nil {
				return err
			}
			data := make([]int, 1<<round/2+1)
			data[0] = rank
			if round%2 == 0 {
				err = ccl.Broadcast(t.Context(), r.Comm, data, data, 3)
			} else {
				err = ccl.AllReduce(t.Context(), r.Comm, data, data, ccl.Max)
			}
			assert.Equal(t, 3, data[0])
			return errors.Join(err, r.Close())
		})
	}
}

// BenchmarkSetUp shows how Init grows with the number of machines.
func BenchmarkSetUp(b *testing.B) {
	for _, size := range []int{51, 512} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				options := halyard.Options{Backend: "host", Size: size, Address: testutil.FreeAddress(b), Transport: "tcp"}
				before, ranks := testutil.Held(b).Descriptors, make([]*halyard.Rank, size)
				testutil.All(b, size, func(rank int) (err error) {
					own := options
					own.Rank = rank
					ranks[rank], err = halyard.Init(b.Context(), own)
					return err
				})
				b.StopTimer()
				b.ReportMetric(float64(testutil.Held(b).Descriptors-before)/float64(size), "descriptors/rank")
				testutil.All(b, size, func(rank int) error {
					word := []int{rank}
					err := ccl.Broadcast(b.Context(), ranks[rank].Comm, word, word, size-1)
					assert.Equal(b, size-1, word[0])
					return err
				})
				testutil.All(b, size, func(rank int) error { return ranks[rank].Close() })
				b.StartTimer()
			}
		})
	}
}
