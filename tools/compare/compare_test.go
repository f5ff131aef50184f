package main

import (
	"context"
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
)

func measured(prefix string, bytes int, results ...[]float64) *row {
	r := newRow(prefix, workload{bytes: bytes}, []contender{{name: "A", isPeer: true}, {name: "B", isPeer: true}, {name: "Ours"}})
	r.results = results
	return r
}

func TestSpeedUpsPairRoundsWithTheBestMPIOfEachSize(t *testing.T) {
	table := collectiveTable([]*row{
		measured("", 8, []float64{4, 6, 8}, []float64{1, 9, 9}, []float64{1, 3, 1}),
		measured("", 1<<20, []float64{90, 90, 90}, []float64{10, 30, 20}, []float64{20, 20, 20}),
	})
	assert.Contains(t, table, `
| /8B | Ours | 1.00 | A | 6.00 | 4.00 (2.00 to 8.00) |
| /1MiB | Ours | 20.00 | B | 20.00 | 1.00 (0.50 to 1.50) |
`)
}

func TestTheChartDrawsALossToTheLeft(t *testing.T) {
	var drawn struct {
		Paths []struct {
			D string `xml:"d,attr"`
		} `xml:"path"`
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(ratiosOf([]*row{measured("a<b", 8, []float64{1}, []float64{3}, []float64{2})}))), &drawn))
	assert.Equal(t, "M600 80H550.0", drawn.Paths[2*octaves+1].D)
	assert.Subset(t, drawn.Texts, []string{"a<b/8B, Ours / A", "0.50", "1/16", "16"})
}

func TestATransferStandsBesideItsBestPeer(t *testing.T) {
	r := measured("kv/tcp", 1000, []float64{90}, []float64{30}, []float64{20})
	r.pieces = 50
	assert.Contains(t, transferTable([]*row{r}), "| kv/tcp/1000B | 20.00 | 2.50 | B | 30.00 | 1.50 (1.50 to 1.50) | A: 90.00 |\n")
}

func TestMedianOfAnEvenCount(t *testing.T) {
	assert.InDelta(t, 2.5, median([]float64{9, 2, 1, 3}), 0)
}

func TestMemoryIsInMebibytes(t *testing.T) {
	table := memoryTable([]*row{measured("", 64<<20, []float64{1 << 20}, []float64{3 << 19}, []float64{40 << 20})})
	assert.Contains(t, table, "| 64 MiB | 1.0 | 1.5 | 40.0 |\n")
}

func TestRowsArePickedByName(t *testing.T) {
	put, get := measured("put/shm", 1<<20), measured("get/shm", 1<<20)
	sections := []section{{rows: []*row{measured("memory", 8)}}, {rows: []*row{put, get}}}
	kept, err := selected(sections, regexp.MustCompile("get.*1MiB"))
	require.NoError(t, err)
	assert.Equal(t, []section{{rows: []*row{get}}}, kept)
	_, err = selected(sections, regexp.MustCompile("tcp"))
	assert.ErrorContains(t, err, "memory/8B, put/shm/1MiB, get/shm/1MiB")
}

func TestPerftestOutput(t *testing.T) {
	const headings = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
	for line, want := range map[string]float64{"1000,40.1,41.0,42.5,1,1,24390,23529\n": 42.5, "1000,0.1,0.1,0.123,1,1,1,8000000\n": 0.125} {
		got, err := parsePerftest(headings + line)
		require.NoError(t, err)
		assert.InDelta(t, want, got, 1e-9)
	}
	_, err := parsePerftest(headings)
	assert.Error(t, err)
}

func TestThePlainBaselinesVerifyWhatTheyMove(t *testing.T) {
	for _, streamed := range []bool{false, true} {
		for iterations, failure := range map[int]string{2: "", 0: "10000 bytes are wrong"} {
			groups := testutil.Groups(t, ranks)
			failures := testutil.Each(ranks, func(rank int) error {
				_, err := runPlain(t.Context(), groups[rank], streamed, 10, workload{bytes: 1000, iterations: iterations})
				return errors.Join(err, groups[rank].Close())
			})
			if err := errors.Join(failures...); failure == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, failure)
			}
		}
	}
}

func TestEveryWakeRowTakesItsPathAndEndsAfterItsSignal(t *testing.T) {
	for _, way := range []string{futexFloor, socketFloor, "same-process", "mapped", "attached", "rings", "sockets", "symmem", "rma/shm", "rma/tcp"} {
		groups := testutil.Groups(t, ranks)
		testutil.All(t, ranks, func(rank int) error {
			late, err := runWake(t.Context(), groups[rank], way, time.Millisecond)
			if rank == 0 {
				assert.True(t, late > 0 && late < time.Minute, "%s: %v", way, late)
			}
			return err
		})
	}
}

func TestTorchRanksStayBetweenMeasurementsAndFailWithThem(t *testing.T) {
	python := filepath.Join(t.TempDir(), "python")
	const script = `#!/bin/sh
while read operation bytes; do
	case $operation$5 in wrong1) exit 1 ;; hang1) continue ;; esac
	requests=$((requests + 1))
	echo $((bytes * requests + $5))
done`
	require.NoError(t, os.WriteFile(python, []byte(script), 0o755))
	for operation, limit := range map[string]time.Duration{"wrong": time.Minute, "hang": 50 * time.Millisecond} {
		job := &torchJob{options: options{python: python}}
		t.Cleanup(job.stop)
		for _, slower := range []float64{9, 17} {
			got, err := job.timer("right")(t.Context(), workload{bytes: 8})
			require.NoError(t, err)
			assert.InDelta(t, slower, got, 0)
		}
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		_, err := job.timer(operation)(ctx, workload{bytes: 8})
		cancel()
		assert.ErrorContains(t, err, "printed no result")
	}
}
