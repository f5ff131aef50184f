//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/tools/compare/mpi"
)

// mpiWrapper stays the rank's parent, so that each rank has another.
const mpiWrapper = `#!/bin/sh
"$@"
exit $?
`

// mpiStagger starts rank $1 at once, and the other rank only when the early ranks of
// both jobs have had time to find each other. They mark their start in its folder.
const mpiStagger = `#!/bin/sh
early=$1 folder=$(dirname "$0")
shift
if [ "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$PMI_ID}}" = "$early" ]; then
	touch "$folder/started$early"
else
	until [ -e "$folder/started0" ] && [ -e "$folder/started1" ]; do sleep 0.05; done
	sleep 0.5
fi
exec "$@"
`

// isolated runs the test again in a network namespace of its own, where it returns true.
func isolated(t *testing.T) bool {
	again, err := mpi.Isolate(t.Context(), "-test.run=^"+t.Name()+"$", "-test.v")
	require.NoError(t, err)
	if again != nil {
		again.Stdout, again.Stderr = t.Output(), t.Output()
		require.NoError(t, again.Run(), "in a network namespace of its own")
	}
	return again == nil
}

func TestBenchUnderMPILaunchers(t *testing.T) {
	openMPI, mpich := mpiPrefix(t, "OPENMPI_PREFIX"), mpiPrefix(t, "MPICH_PREFIX")
	// All jobs share the one namespace; in one each, they could never meet.
	if !isolated(t) {
		return
	}

	halyard := buildHalyard(t)

	for name, mpirun := range map[string][]string{
		"OpenMPI":       mpi.OpenMPI(openMPI, 2),
		"MPICH":         mpi.Hydra(mpich, 2),
		"MPICHPortMode": append(mpi.Hydra(mpich, 2), "-pmi-port"),
	} {
		t.Run(name+"/Direct", func(t *testing.T) { mpiCheckBench(t, mpirun, halyard, 32<<20) })
		t.Run(name+"/ThroughAWrapper", func(t *testing.T) {
			mpiCheckBench(t, slices.Concat(mpirun, []string{mpiScript(t, mpiWrapper)}), halyard, 4096)
		})
		// Were rank 0 of one job to meet rank 1 of the other, their sizes would not agree.
		t.Run(name+"/TwoJobsAtOnce", func(t *testing.T) {
			stagger := mpiScript(t, mpiStagger)
			var jobs sync.WaitGroup
			for early, size := range []int{4096, 8192} {
				jobs.Go(func() { mpiCheckBench(t, slices.Concat(mpirun, []string{stagger, strconv.Itoa(early)}), halyard, size) })
			}
			jobs.Wait()
		})
	}
}

func mpiPrefix(t *testing.T, variable string) string {
	t.Helper()
	prefix := os.Getenv(variable)
	require.NotEmpty(t, prefix, "%s must name the folder that holds bin/mpirun; make integration sets it", variable)
	return prefix
}

func mpiScript(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "wrapper")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// mpiCheckBench may be called from any goroutine.
func mpiCheckBench(t *testing.T, launcher []string, halyard string, size int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	line := slices.Concat(launcher, []string{halyard, "bench", "all_reduce", "--json", "-b", strconv.Itoa(size), "-e", strconv.Itoa(size)})
	cmd := mpi.Command(ctx, line)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()

	// Two jobs of one rank would print two documents, which is no valid JSON.
	var report bench.Report
	if err == nil {
		err = json.Unmarshal(output, &report)
	}
	if assert.NoError(t, err, "%s%s", output, &stderr) && assert.Len(t, report.Rows, 1) {
		assert.Equal(t, 2, report.Ranks)
		assert.Equal(t, size, report.Rows[0].Bytes)
		assert.Equal(t, new(0), report.Rows[0].Wrong)
		assert.Equal(t, new(0), report.Rows[0].InPlace.Wrong)
	}
}
