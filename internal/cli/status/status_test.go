package status

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// jobOf analyses one communicator of all ranks. Those whose reports are stale do not answer.
func jobOf(t *testing.T, size int, reportOf func(rank int) recorder.Report) Job {
	t.Helper()
	survey, ids := health.Survey{Name: "train", Time: time.Now()}, make([]int, size)
	for rank := range ids {
		ids[rank] = rank + 1
		report := reportOf(rank)
		body, err := json.Marshal(report)
		require.NoError(t, err)
		survey.Ranks = append(survey.Ranks, health.SurveyedRank{
			Process: health.Process{Host: "node\x1b", PID: 1000 + rank}, ID: ids[rank], Answered: !report.Stale,
			Answers: []health.Answer{{Topic: "all", Name: recorder.CallsHandler, IDs: ids, Body: body}},
		})
	}
	job, err := analyse(survey)
	require.NoError(t, err)
	return job
}

func inBarrier(waited time.Duration) recorder.Report {
	calls := []recorder.Call{{Number: 1, Index: 1, Kind: driver.Barrier}}
	return recorder.Report{Current: calls, Calls: calls, Begun: true, Waited: waited, Progress: []recorder.Progress{{Made: 1, Begun: 1}}}
}

func inRecv(peer int) recorder.Report {
	calls := []recorder.Call{{Number: 1, Index: 1, Kind: driver.Recv, Peer: peer}}
	return recorder.Report{Current: calls, Calls: calls, Begun: true, Waited: time.Minute}
}

func TestOnlyANoticeableWaitCounts(t *testing.T) {
	for waited, want := range map[time.Duration][]int{noticeable - 1: {}, noticeable: {1}} {
		job := jobOf(t, 2, func(rank int) recorder.Report { return []recorder.Report{inBarrier(waited), {}}[rank] })
		assert.Equal(t, want, job.WaitingFor)
	}
}

func TestARankThatIsSuspendedInsideTheCallIsTheCause(t *testing.T) {
	for _, suspended := range []bool{false, true} {
		job := jobOf(t, 3, func(rank int) recorder.Report {
			report := inBarrier(time.Minute)
			report.Stale = suspended && rank == 2
			return report
		})
		if suspended {
			assert.Equal(t, []int{2}, job.WaitingFor)
		} else {
			assert.Empty(t, job.WaitingFor)
			assert.Equal(t, InCall, job.Ranks[0].State)
		}
	}
}

func TestRanksThatWaitForACircleAreNotInIt(t *testing.T) {
	job := jobOf(t, 5, func(rank int) recorder.Report { return inRecv([]int{1, 2, 3, 2, 0}[rank]) })
	assert.Equal(t, []int{2, 3}, job.Deadlock)
	assert.Equal(t, []int{2, 3}, job.WaitingFor)
}

func TestALargeJobFitsOneScreen(t *testing.T) {
	const size = 512
	barrierWithout := func(absent func(rank int) bool) func(int) recorder.Report {
		return func(rank int) recorder.Report {
			if absent(rank) {
				return recorder.Report{}
			}
			return inBarrier(time.Minute)
		}
	}
	for want, reportOf := range map[string]func(int) recorder.Report{
		"ranks 0-299 and 301-511: waiting 1m0s for rank 300 in Barrier": barrierWithout(func(rank int) bool { return rank == 300 }),
		"waiting for ranks 1, 3, 5, 7 and 252 more\n":                   barrierWithout(func(rank int) bool { return rank%2 == 1 }),
		"the waits of ranks 0-511 form a circle":                        func(rank int) recorder.Report { return inRecv((rank + 1) % size) },
		"waiting for rank 511\n  rank 511: behind": func(rank int) recorder.Report {
			if rank == size-1 {
				return recorder.Report{}
			}
			return inRecv(rank + 1)
		},
	} {
		text := (&Report{Jobs: []Job{jobOf(t, size, reportOf)}}).Text("")
		assert.Contains(t, text, want)
		assert.NotContains(t, text, "\x1b")
		assert.Less(t, strings.Count(text, "\n"), 24, text)
		assert.NotRegexp(t, `.{121}`, text)
	}
}

func TestNoSlicesOfAThreadOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		began := time.Now().Add(-time.Hour)
		job := Job{Ranks: []Rank{{}}, time: began.Add(time.Microsecond)}
		count := rapid.IntRange(0, 30).Draw(t, "calls")
		for range count {
			began = began.Add(time.Duration(rapid.IntRange(0, 50).Draw(t, "gap")))
			job.Ranks[0].logged = append(job.Ranks[0].logged, Call{
				Communicator: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "communicator"),
				OnStream:     rapid.Bool().Draw(t, "on stream"), Finished: rapid.Bool().Draw(t, "finished"),
				Began: began, Ended: began.Add(time.Duration(rapid.IntRange(0, 200).Draw(t, "length"))),
			})
		}
		text, err := (&Report{Jobs: []Job{job}}).Trace()
		require.NoError(t, err)
		var trace struct{ TraceEvents []event }
		require.NoError(t, json.Unmarshal([]byte(text), &trace))
		ends := map[int]float64{}
		for _, e := range trace.TraceEvents {
			if e.Phase == "X" {
				require.GreaterOrEqual(t, e.Time, ends[e.Thread])
				require.False(t, math.Signbit(e.Duration))
				ends[e.Thread] = e.Time + e.Duration
				count--
			}
		}
		assert.Zero(t, count, "each call is one slice")
	})
}
