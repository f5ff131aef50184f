package launchenv_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/testutil"
)

func TestMain(m *testing.M) {
	testutil.Main(m, testutil.Programs{"place": func(ctx context.Context) error {
		place, err := launchenv.Detect(ctx)
		if err == nil {
			fmt.Printf("%d of %d, %d here\n", place.Rank, place.Size, place.LocalSize)
		}
		return err
	}})
}

// launch returns a wrapper command that stays the parent, and gives its child the variables.
func launch(shell, variables string) []string {
	return []string{shell, "-c", "env " + variables + ` "$@"; exit $?`, "launcher"}
}

// placeUnder runs a rank behind the wrappers, outermost first.
func placeUnder(t *testing.T, status int, wrappers ...[]string) string {
	return testutil.Start(t, "place", nil, slices.Concat(wrappers...)...).Finish(status)
}

// daemon returns a shell that has the name.
func daemon(t *testing.T, name string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.Symlink("/bin/sh", path))
	return path
}

// Each takes a rank, a size and a name for the launch.
var launchers = map[string]string{
	"halyard run": "HALYARD_RANK=%d HALYARD_SIZE=%d HALYARD_LOCAL_SIZE=%[2]d HALYARD_JOB=%s HALYARD_RUN_ID=%[3]s",
	"torchrun":    "RANK=%d WORLD_SIZE=%d LOCAL_WORLD_SIZE=%[2]d TORCHELASTIC_RUN_ID=%s",
	"Open MPI":    "OMPI_COMM_WORLD_RANK=%d PMIX_RANK=%[1]d OMPI_COMM_WORLD_SIZE=%d OMPI_COMM_WORLD_LOCAL_SIZE=%[2]d PMIX_NAMESPACE=%s",
	"MPICH":       "PMI_RANK=%d PMI_SIZE=%d MPI_LOCALNRANKS=%[2]d PMI_FD=%s",
	"Slurm":       "SLURM_PROCID=%d SLURM_STEP_NUM_TASKS=%d SLURM_STEP_TASKS_PER_NODE=%[2]d SLURM_STEP_ID=%s",
}

func TestTheInnermostLauncherCounts(t *testing.T) {
	for outerName, outer := range launchers {
		for innerName, inner := range launchers {
			t.Run(innerName+" in "+outerName, func(t *testing.T) {
				outside, inside := launch("sh", fmt.Sprintf(outer, 0, 1, "a")), launch("sh", fmt.Sprintf(inner, 2, 3, "b"))
				script := launch("sh", "MASTER_ADDR=localhost MASTER_PORT=1 HALYARD_JOB=mine")
				assert.Equal(t, "2 of 3, 3 here", placeUnder(t, 0, outside, inside, script))
				again := launch("sh", fmt.Sprintf(outer, 0, 1, "c"))
				assert.Equal(t, "0 of 1, 1 here", placeUnder(t, 0, outside, inside, again))
			})
		}
	}
}

func TestNestings(t *testing.T) {
	const (
		pod      = "RANK=0 WORLD_SIZE=1 "
		one      = "HALYARD_RANK=0 HALYARD_SIZE=1 "
		twoNodes = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1,1 "
	)
	run, openMPI := fmt.Sprintf(launchers["halyard run"], 1, 2, "a"), fmt.Sprintf(launchers["Open MPI"], 2, 3, "a")
	sh, stepd, proxy := "sh", daemon(t, "slurmstepd"), daemon(t, "hydra_pmi_proxy")
	for name, c := range map[string]struct {
		wrappers [][]string
		status   int
		want     string
	}{
		"mpirun in a pod":                  {[][]string{launch(sh, pod), launch(sh, openMPI)}, 0, "2 of 3"},
		"prterun in a pod":                 {[][]string{launch(sh, pod), launch(sh, "PMIX_RANK=0")}, 1, "PMIX_RANK.*set HALYARD_SIZE"},
		"prterun in halyard run":           {[][]string{launch(sh, run), launch(sh, "PMIX_RANK=0")}, 1, "unset HALYARD_RANK"},
		"halyard run on each node":         {[][]string{launch(sh, twoNodes), launch(sh, run)}, 0, "1 of 2, 2 here"},
		"a script that sets RANK":          {[][]string{launch(sh, twoNodes), launch(sh, "RANK=1 WORLD_SIZE=2")}, 0, "1 of 2, 1 here"},
		"a script that sets only RANK":     {[][]string{launch(sh, twoNodes), launch(sh, "RANK=1")}, 0, "1 of 2, 1 here"},
		"a script that sets another RANK":  {[][]string{launch(sh, twoNodes), launch(sh, "RANK=5")}, 1, "WORLD_SIZE is not set"},
		"mpirun in a rank placed by hand":  {[][]string{launch(sh, "HALYARD_RANK=0 HALYARD_SIZE=1"), launch(sh, openMPI)}, 1, "disagree.*HALYARD_RANK"},
		"srun hands on a pod's variables":  {[][]string{launch(stepd, twoNodes+pod)}, 1, "disagree.*WORLD_SIZE.*SLURM_PROCID"},
		"srun hands on mpirun's":           {[][]string{launch(stepd, twoNodes+openMPI)}, 0, "1 of 2, 1 here"},
		"srun hands on halyard run's":      {[][]string{launch(stepd, twoNodes+run)}, 0, "1 of 2, 1 here"},
		"Hydra hands on srun's":            {[][]string{launch(proxy, twoNodes+"PMI_RANK=2 PMI_SIZE=3")}, 0, "2 of 3"},
		"an unknown daemon hands on those": {[][]string{launch(sh, twoNodes+openMPI)}, 1, "disagree"},

		"srun hands on a job of one":        {[][]string{launch(stepd, twoNodes+one)}, 1, "HALYARD_SIZE.*job of one.*SLURM_PROCID"},
		"mpirun -x hands on a job of one":   {[][]string{launch(sh, one+openMPI), launch(sh, "")}, 1, "HALYARD_SIZE.*job of one.*OMPI_"},
		"a rank starts a job of one":        {[][]string{launch(stepd, twoNodes), launch(sh, one)}, 0, "0 of 1"},
		"a script sets WORLD_SIZE to 1":     {[][]string{launch(sh, openMPI), launch(sh, pod)}, 1, "WORLD_SIZE.*job of one.*OMPI_"},
		"the same under halyard run":        {[][]string{launch(sh, run), launch(sh, pod)}, 1, "WORLD_SIZE.*job of one.*HALYARD_RANK"},
		"torchrun of one in an indexed pod": {[][]string{launch(sh, "JOB_COMPLETION_INDEX=1 HALYARD_SIZE=2"), launch(sh, pod+"LOCAL_WORLD_SIZE=1")}, 0, "0 of 1"},
		"srun of one hands on mpirun's":     {[][]string{launch(stepd, "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 "+openMPI)}, 0, "0 of 1"},
	} {
		t.Run(name, func(t *testing.T) { assert.Regexp(t, c.want, placeUnder(t, c.status, c.wrappers...)) })
	}
}

func TestAProgramTypedIntoSrunsShellRunsAlone(t *testing.T) {
	const step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=2,2 SLURM_PTY_PORT=1 PMI_RANK=0 PMI_SIZE=4"
	typed := func(before string) []string {
		return []string{"sh", "-c", `echo "` + before + ` $0; exit" | env ` + step + " sh"}
	}
	assert.Equal(t, "0 of 1, 1 here", placeUnder(t, 0, typed("")))
	assert.Equal(t, "0 of 1, 0 here", placeUnder(t, 0, typed("RANK=0 WORLD_SIZE=1")))
	assert.Equal(t, "1 of 4, 0 here", placeUnder(t, 0, typed("HALYARD_RANK=1 HALYARD_SIZE=4")))
	assert.Equal(t, "0 of 4, 2 here", placeUnder(t, 0, launch("sh", step)), "every task runs the program")
	assert.Equal(t, "0 of 4, 2 here", placeUnder(t, 0, launch("sh", step), launch("sh", "")), "every task runs a script")
	piped := []string{"setsid", "--wait", daemon(t, "slurmstepd"), "-c", `echo "$0; exit" | env ` + step + " sh"}
	assert.Equal(t, "0 of 4, 2 here", placeUnder(t, 0, piped), "a step from that shell, whose tasks read a script from their input")
}

func TestLongValuesAreCut(t *testing.T) {
	long := strings.Repeat("9", 100_000)
	for _, variables := range []string{"RANK=" + long + " WORLD_SIZE=2", "PMI_ID=0 PMI_PORT=" + long + ":1", "PMIX_RANK=0 HALYARD_SIZE=" + long} {
		t.Run(variables[:5], func(t *testing.T) {
			_, err := detect(t, variables)
			require.Error(t, err)
			assert.NotContains(t, err.Error(), long[:201])
		})
	}
}
