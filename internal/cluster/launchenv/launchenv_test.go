package launchenv_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/testutil"
)

// detect sets the variables here, so no ancestor tells which launcher is within which.
func detect(t *testing.T, assignments string) (launchenv.Place, error) {
	for assignment := range strings.SplitSeq(assignments, " ") {
		if name, value, ok := strings.Cut(assignment, "="); ok {
			t.Setenv(name, value)
		}
	}
	return launchenv.Detect(t.Context())
}

const slurm = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=7 "

func TestPlaces(t *testing.T) {
	for variables, want := range map[string][3]int{
		"": {0, 1, 1}, "RANK=captain": {0, 1, 1}, "WORLD_SIZE=1": {0, 1, 1},
		"SLURM_PROCID=0 SLURM_NTASKS=8":                     {0, 1, 1}, // a batch script
		"HALYARD_RANK=1 HALYARD_SIZE=2 RANK=3 WORLD_SIZE=4": {1, 2, 0},
		"HALYARD_RANK=\uFEFF1\r HALYARD_SIZE=\t2\r\n":       {1, 2, 0},
		"RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2\r":          {1, 4, 2},
		"HALYARD_RANK=0 HALYARD_SIZE=1 RANK=0 WORLD_SIZE=1": {0, 1, 0},
		"RANK=1 WORLD_SIZE=4 HALYARD_SIZE=4":                {1, 4, 0},
		"PMI_RANK=4 PMI_SIZE=6 MPI_LOCALNRANKS=3":           {4, 6, 3},
		"PMI_RANK=1 PMI_SIZE=2 PMI_LOCAL_SIZE=1":            {1, 2, 1},
		"PMIX_RANK=1 HALYARD_SIZE=2":                        {1, 2, 0},
		"PALS_RANKID=5 PALS_LOCAL_SIZE=2 HALYARD_SIZE=8":    {5, 8, 2},
		"JOB_COMPLETION_INDEX=2 HALYARD_SIZE=4":             {2, 4, 1},
		"JOB_COMPLETION_INDEX=2":                            {0, 1, 1},
		"JOB_COMPLETION_INDEX=2 RANK=5 WORLD_SIZE=8":        {5, 8, 0},
		slurm + "SLURM_STEP_TASKS_PER_NODE=7":               {3, 7, 7},
		slurm + "SLURM_STEP_TASKS_PER_NODE=2(x3),1":         {3, 7, 2},
		slurm + "WORLD_SIZE=7":                              {3, 7, 0},
		slurm + "RANK=0":                                    {3, 7, 0},

		"PMI_RANK=1 PMI_SIZE=2 PALS_RANKID=1 PALS_LOCAL_SIZE=1":               {1, 2, 1},
		"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 PMIX_RANK=2":           {2, 3, 0},
		"PMI_ID=3 PMI_PORT=localhost:1 MPI_LOCALNRANKS=2 HALYARD_SIZE=4":      {3, 4, 2},
		"JOB_COMPLETION_INDEX=1 HALYARD_SIZE=2 RANK=5 WORLD_SIZE=8":           {5, 8, 0},
		slurm + "SLURM_STEP_TASKS_PER_NODE=4,3 PMI_RANK=3 PMI_SIZE=7":         {3, 7, 4}, // srun --mpi=pmi2
		slurm + "SLURM_STEP_TASKS_PER_NODE=4,3 PMIX_RANK=3":                   {3, 7, 4},
		slurm + "SLURM_STEP_TASKS_PER_NODE=4,3 RANK=3 WORLD_SIZE=7":           {3, 7, 4},
		slurm + "SLURM_STEP_TASKS_PER_NODE=4,3 HALYARD_RANK=2 HALYARD_SIZE=7": {2, 7, 4},
	} {
		t.Run(variables, func(t *testing.T) {
			place, err := detect(t, variables)
			require.NoError(t, err)
			assert.Equal(t, want, [3]int{place.Rank, place.Size, place.LocalSize})
		})
	}
}

func TestDoubtIsRefusedAndItsVariablesNamed(t *testing.T) {
	for variables, want := range map[string]string{
		"HALYARD_RANK=1":                       "HALYARD_RANK and HALYARD_SIZE must be set together",
		"HALYARD_SIZE=2":                       "HALYARD_RANK and HALYARD_SIZE must be set together",
		"HALYARD_RANK=one HALYARD_SIZE=2":      `HALYARD_RANK="one" is not a whole number`,
		"HALYARD_RANK=0 HALYARD_SIZE=0":        `HALYARD_SIZE="0"`,
		"RANK=2 WORLD_SIZE=2":                  "RANK=2 is not below WORLD_SIZE=2",
		"RANK=3":                               `RANK="3" .* WORLD_SIZE is not set`,
		"WORLD_SIZE=4":                         `WORLD_SIZE="4" .* RANK gives no rank`,
		"RANK=1 WORLD_SIZE=4 HALYARD_SIZE=2":   `HALYARD_SIZE="2" differs .* WORLD_SIZE="4"`,
		"OMPI_COMM_WORLD_RANK=1":               "OMPI_COMM_WORLD_SIZE is not set",
		"PMIX_RANK=0":                          `PMIX_RANK="0" .* set HALYARD_SIZE`,
		"PMIX_RANK=2 HALYARD_SIZE=2":           "PMIX_RANK=2 is not below HALYARD_SIZE=2",
		"PALS_RANKID=1 PALS_LOCAL_SIZE=2":      `PALS_RANKID="1" .* set HALYARD_SIZE`,
		"PMI_ID=1 PMI_PORT=nowhere":            `PMI_ID="1" .* PMI_PORT="nowhere" .* set HALYARD_SIZE`,
		"RANK=0 WORLD_SIZE=1 PMIX_RANK=1":      `RANK="0" WORLD_SIZE="1", but PMIX_RANK="1"`,
		slurm + "RANK=3 WORLD_SIZE=4":          `WORLD_SIZE="4", but SLURM_PROCID="3" SLURM_STEP_NUM_TASKS="7"`,
		slurm + "PMI_RANK=1 PMI_SIZE=7":        `SLURM_PROCID="3" .* but PMI_RANK="1"`,
		"PMI_RANK=0 PMI_SIZE=2 PALS_RANKID=no": `PALS_RANKID="no" is not a whole number`,
		"SLURM_PROCID=1 SLURM_NTASKS=2":        `SLURM_PROCID="1" .* SLURM_STEP_NUM_TASKS is not set`,
		"SLURM_STEP_NUM_TASKS=2":               `SLURM_STEP_NUM_TASKS="2" .* SLURM_PROCID gives no rank`,
		"PMI_ID=1":                             `PMI_ID="1" .* PMI_PORT is not set`,

		"HALYARD_RANK=0 HALYARD_SIZE=1 PMIX_RANK=1":                        `HALYARD_SIZE="1" .* PMIX_RANK="1"`,
		"RANK=0 WORLD_SIZE=1 JOB_COMPLETION_INDEX=0 HALYARD_SIZE=4":        `WORLD_SIZE="1" .* JOB_COMPLETION_INDEX="0" HALYARD_SIZE="4"`,
		"PMI_RANK=0 PMI_SIZE=1 PMI_ID=0 PMI_PORT=host:1 MPI_LOCALNRANKS=2": `PMI_SIZE="1" .* PMI_ID="0" MPI_LOCALNRANKS="2"`,
	} {
		t.Run(variables, func(t *testing.T) {
			_, err := detect(t, variables)
			require.ErrorIs(t, err, errs.ErrInvalidArgument)
			assert.Regexp(t, want, err.Error())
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
	const nodes, first = slurm + "SLURM_STEP_NODELIST=", "SLURM_PROCID=0 "
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{"plain": "b\na\n", "edited": "\uFEFF# nodes\r\n\r\n b*2 # first\r\na\r\n", "ranges": "n[07-08],a", "empty": "# none\n"} {
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
	const placed = nodes + "a,b SLURM_DISTRIBUTION=arbitrary SLURM_HOSTFILE="
	for variables, want := range map[string]struct{ host, doubt string }{
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=head\r":        {host: "head"},
		nodes + "gpu[03-05,9],login":                    {host: "gpu03"},
		nodes + "a-1,b[1-2]":                            {host: "a-1"},
		nodes + "rack[2,4]-n[10-12]":                    {host: "rack2-n10"},
		nodes + "a,b PMI_RANK=3 PMI_SIZE=7":             {host: "a"},
		nodes + "a,b " + first + "SLURM_NODEID=0":       {host: "a"},
		nodes + "a,b " + first + "SLURM_NODEID=1":       {doubt: `SLURM_NODEID="1"`},
		nodes + "a,b SLURM_HOSTFILE=plain":              {host: "a"}, // with another distribution, it only picks the nodes
		placed + "plain":                                {host: "b"},
		placed + "edited":                               {host: "b"},
		placed + "ranges":                               {host: "n07"},
		placed + "empty":                                {doubt: `SLURM_HOSTFILE="empty"`},
		placed + "missing":                              {doubt: `SLURM_HOSTFILE="missing"`},
		placed + "/dev/zero":                            {doubt: "SLURM_HOSTFILE"},
		placed + "plain " + first + "SLURMD_NODENAME=b": {host: "b"},
		placed + "plain " + first + "SLURMD_NODENAME=a": {doubt: `SLURMD_NODENAME="a"`},
		"PMI_RANK=1 PMI_SIZE=2":                         {},
	} {
		t.Run(variables, func(t *testing.T) {
			place, err := detect(t, variables)
			require.NoError(t, err)
			assert.Equal(t, want.host, place.Leader.Host)
			assert.Contains(t, place.Leader.Doubt, want.doubt)
		})
	}
}

// pmiServer gives the answer to one caller's first line, and returns all that it was told.
func pmiServer(t *testing.T, answer string) (address string, received func() []string) {
	listener := testutil.Made(net.Listen("tcp", "127.0.0.1:0"))(t)
	var lines []string
	var serving sync.WaitGroup
	serving.Go(func() {
		conn, err := listener.Accept()
		if !assert.NoError(t, err) {
			return
		}
		for commands := bufio.NewScanner(conn); commands.Scan(); answer = "cmd=finalize_ack rc=0\n" {
			lines = append(lines, commands.Text())
			fmt.Fprint(conn, answer)
		}
		assert.NoError(t, conn.Close())
	})
	return listener.Addr().String(), func() []string { serving.Wait(); return lines }
}

func TestInPortModeHydraIsAskedForTheSize(t *testing.T) {
	const rank = "PMI_ID=3 MPI_LOCALNRANKS=2 PMI_PORT="
	address, received := pmiServer(t, "cmd=initack rc=0\ncmd=set size=4\ncmd=set rank=3\ncmd=set debug=0\n")
	place, err := detect(t, rank+address)
	require.NoError(t, err)
	assert.Equal(t, [3]int{3, 4, 2}, [3]int{place.Rank, place.Size, place.LocalSize})
	assert.Empty(t, place.Launch, "each machine has a port of its own")
	assert.Equal(t, []string{"cmd=initack pmiid=3", "cmd=finalize"}, received())

	for _, answer := range []string{"cmd=set size=many\n", strings.Repeat("noise\n", 1000)} {
		address, received = pmiServer(t, answer)
		_, err = detect(t, rank+address)
		assert.ErrorContains(t, err, "set HALYARD_SIZE")
		received()
	}
	_, err = detect(t, rank+testutil.FreeAddress(t))
	assert.ErrorContains(t, err, "refused")
}

func TestHydraIsNotAskedBesideMPI(t *testing.T) {
	address := testutil.Made(net.Listen("tcp", "127.0.0.1:0"))(t).Addr().String()
	testutil.Made(net.Dial("tcp", address))(t)
	_, err := detect(t, "PMI_ID=0 PMI_PORT="+address)
	assert.ErrorContains(t, err, "MPI is using it); set HALYARD_SIZE")
}
