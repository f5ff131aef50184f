package launcher_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/launcher"
)

func detect(t *testing.T, assignments string) (launcher.Place, error) {
	for assignment := range strings.FieldsSeq(assignments) {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
	return launcher.Detect()
}

func TestPlaces(t *testing.T) {
	const slurm = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=7 "
	for variables, want := range map[string][3]int{
		"": {0, 1, 1}, "RANK=5": {0, 1, 1},
		"SLURM_PROCID=0 SLURM_NTASKS=8":                         {0, 1, 1}, // a batch script
		"HALYARD_RANK=1 HALYARD_SIZE=2 RANK=3 WORLD_SIZE=4":     {1, 2, 2},
		slurm + "RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2":        {1, 4, 2},
		slurm + "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3": {2, 3, 3},
		"PMI_RANK=4 PMI_SIZE=6 MPI_LOCALNRANKS=3":               {4, 6, 3},
		"PMI_ID=1 PMI_PORT=localhost:1 MPI_LOCALNRANKS=2":       {1, 2, 2},
		"JOB_COMPLETION_INDEX=2 HALYARD_SIZE=4":                 {2, 4, 1},
		"JOB_COMPLETION_INDEX=2":                                {0, 1, 1},
		"JOB_COMPLETION_INDEX=2 RANK=5 WORLD_SIZE=8":            {5, 8, 8},
		slurm + "SLURM_STEP_TASKS_PER_NODE=7":                   {3, 7, 7},
		slurm + "SLURM_STEP_TASKS_PER_NODE=2(x3),1":             {3, 7, 2},

		slurm + "SLURM_STEP_TASKS_PER_NODE=4,3 PMI_RANK=3 PMI_SIZE=7":                   {3, 7, 4}, // srun --mpi=pmi2
		slurm + "SLURM_STEP_TASKS_PER_NODE=4,3 PMI_RANK=3 PMI_SIZE=7 MPI_LOCALNRANKS=1": {3, 7, 1},
		slurm + "SLURM_STEP_TASKS_PER_NODE=4,3 PMI_RANK=1 PMI_SIZE=2":                   {1, 2, 2},
	} {
		t.Run(variables, func(t *testing.T) {
			place, err := detect(t, variables)
			require.NoError(t, err)
			assert.Equal(t, want, [3]int{place.Rank, place.Size, place.LocalSize})
		})
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for variables, want := range map[string]string{
		"HALYARD_RANK=1":                  "HALYARD_RANK and HALYARD_SIZE must be set together",
		"HALYARD_RANK=one HALYARD_SIZE=2": `HALYARD_RANK="one" is not a whole number`,
		"HALYARD_RANK=0 HALYARD_SIZE=0":   `HALYARD_SIZE="0"`,
		"RANK=2 WORLD_SIZE=2":             "RANK=2 is not below WORLD_SIZE=2",
	} {
		t.Run(variables, func(t *testing.T) {
			_, err := detect(t, variables)
			require.ErrorIs(t, err, errs.ErrInvalidArgument)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestARestartUnderTorchrunIsAnotherJob(t *testing.T) {
	first, err := detect(t, "RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500 TORCHELASTIC_RESTART_COUNT=0")
	require.NoError(t, err)
	second, err := detect(t, "TORCHELASTIC_RESTART_COUNT=1")
	require.NoError(t, err)
	assert.NotEqual(t, first.Identity, second.Identity)
}

func TestWhereRankZeroIs(t *testing.T) {
	const slurm = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=7 SLURM_STEP_NODELIST="
	for variables, want := range map[string]launcher.Place{
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=head MASTER_PORT=29500": {Host: "head", Port: 29501},
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=head MASTER_PORT=65535": {Host: "head"},
		slurm + "gpu[03-05,9],login":                             {Host: "gpu03"},
		slurm + "a-1,b[1-2]":                                     {Host: "a-1"},
		slurm + "rack[2,4]-n[10-12]":                             {Host: "rack2-n10"},
		slurm + "a,b PMI_RANK=3 PMI_SIZE=7":                      {Host: "a"},
		"PMI_RANK=1 PMI_SIZE=2":                                  {},
	} {
		t.Run(variables, func(t *testing.T) {
			place, err := detect(t, variables)
			require.NoError(t, err)
			assert.Equal(t, want, launcher.Place{Host: place.Host, Port: place.Port})
		})
	}
}
