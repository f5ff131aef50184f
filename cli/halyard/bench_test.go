package halyard

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/testutil"
)

func benchJSON(t *testing.T, args string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "halyard", strings.Fields("bench --json --backend host "+args)...)
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	require.NoError(t, err, "%s", output)
	return output
}

func TestEveryCollectiveTypeAndOperator(t *testing.T) {
	testutil.Long(t)
	const sizes, reduced, moved = 2, 10 * 5, 12 // the host moves 8-bit floats, but does not reduce them
	for op, variants := range map[string]int{
		"all_reduce": reduced, "reduce_scatter": reduced, "reduce": reduced, "all_gather": moved, "broadcast": moved,
		"gather": moved, "scatter": moved, "alltoall": moved, "alltoallv": moved, "sendrecv": moved,
	} {
		for registration, buffers := range map[string]string{"0": "plain", "1": "registered", "2": "window"} {
			t.Run(op+"/"+buffers, func(t *testing.T) {
				var report bench.Report
				require.NoError(t, json.Unmarshal(benchJSON(t, op+" --np 3 -d all -o all -r 2 -b 100 -e 30000 -f 300 -n 1 -w 0 -R "+registration), &report))
				assert.Equal(t, op, report.Collective)
				assert.Equal(t, buffers, report.Buffers)
				assert.Len(t, report.Rows, sizes*variants)
				for _, row := range report.Rows {
					assert.Positive(t, row.Count)
					assert.Equal(t, new(0), row.Wrong)
					assert.Equal(t, new(0), row.InPlace.Wrong)
				}
			})
		}
	}
}

func TestJSONKeys(t *testing.T) {
	type object = map[string]json.RawMessage
	var document, inPlace object
	var rows, devices []object
	require.NoError(t, json.Unmarshal(benchJSON(t, "all_reduce --np 2 -e 8"), &document))
	require.NoError(t, json.Unmarshal(document["rows"], &rows))
	require.Len(t, rows, 1)
	require.NoError(t, json.Unmarshal(document["devices"], &devices))
	hostname, err := os.Hostname()
	require.NoError(t, err)
	assert.Equal(t, strconv.Quote(hostname), string(devices[1]["host"]))
	assert.NotEqual(t, devices[0]["pid"], devices[1]["pid"])
	require.NoError(t, json.Unmarshal(rows[0]["in_place"], &inPlace))

	for key, want := range map[string]string{"schema": `1`, "op": `"all_reduce"`, "backend": `"host"`, "transport": `"shm"`, "ranks": `2`} {
		assert.Equal(t, want, string(document[key]), key)
	}
	for key, want := range map[string]string{"bytes": `8`, "count": `2`, "type": `"float"`, "op": `"sum"`, "root": `-1`, "wrong": `0`} {
		assert.Equal(t, want, string(rows[0][key]), key)
	}
	for _, result := range []object{rows[0], inPlace} {
		assert.Subset(t, slices.Collect(maps.Keys(result)), []string{"time_us", "algbw_gbs", "busbw_gbs", "wrong"})
	}
}

func TestEveryTransferOnEveryTransport(t *testing.T) {
	for _, op := range bench.TransferNames() {
		for asked, taken := range map[string]string{"auto": "shm", "shm": "shm", "tcp": "tcp"} {
			t.Run(op+"/"+asked, func(t *testing.T) {
				var report bench.Report
				require.NoError(t, json.Unmarshal(benchJSON(t, op+" --np 2 --pieces 3 -b 0 -e 2M -f 1025 -n 40 --transport "+asked), &report))
				assert.Equal(t, op, report.Collective)
				assert.Equal(t, taken, report.Transport)
				require.Len(t, report.Rows, 4)
				assert.Equal(t, 1025*1025, report.Rows[3].Count)
				for _, row := range report.Rows {
					assert.Equal(t, report.Pieces*row.Count, row.Bytes)
					assert.Positive(t, row.Microseconds)
					assert.Equal(t, new(0), row.Wrong)
				}
			})
		}
	}
}
