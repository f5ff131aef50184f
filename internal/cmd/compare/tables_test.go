package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

var threeContenders = []contender{{name: "A", isMPI: true}, {name: "B", isMPI: true}, {name: "Ours"}}

func TestSpeedUpsPairRoundsWithTheBestMPIOfEachSize(t *testing.T) {
	table := timeTable(threeContenders, []workload{{bytes: 8}, {bytes: 1 << 20}}, []timings{
		{{4, 6, 8}, {1, 9, 9}, {1, 3, 1}},
		{{90, 90, 90}, {10, 30, 20}, {20, 20, 20}},
	})
	assert.Contains(t, table, `
| Size | A | B | Ours | Speed-up, Ours |
| ---: | ---: | ---: | ---: | ---: |
| 8 B | 6.00 | 9.00 | 1.00 | 4.00 (2.00 to 8.00) |
| 1 MiB | 90.00 | 20.00 | 20.00 | 1.00 (0.50 to 1.50) |
`)
}

func TestMedianOfAnEvenCount(t *testing.T) {
	assert.InDelta(t, 2.5, median([]float64{9, 2, 1, 3}), 0)
}

func TestMemoryIsInMebibytes(t *testing.T) {
	table := memoryTable(threeContenders, []workload{{bytes: 64 << 20}}, [][]int{{1 << 20, 3 << 19, 40 << 20}})
	assert.Contains(t, table, "| 64 MiB | 1.0 | 1.5 | 40.0 |\n")
}
