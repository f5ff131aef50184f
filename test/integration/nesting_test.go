//go:build integration

package integration

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/tools/compare/mpi"
)

const smallBench = "bench all_reduce -b 8 -e 8 -n 1 -w 0 --backend host"

func buildHalyard(t *testing.T) string {
	halyard := filepath.Join(t.TempDir(), "halyard")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", halyard, repository+"/cmd/halyard").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return halyard
}

// outcome is a script that launches smallBench, with the sizes of the jobs that must run or else the refusal.
type outcome struct {
	script  string
	jobs    []int
	refusal string
}

var benchHeader = regexp.MustCompile(`# all_reduce: ranks (\d+),`)

func (o outcome) check(t *testing.T, output string, err error) {
	var jobs []int
	for _, match := range benchHeader.FindAllStringSubmatch(output, -1) {
		size, _ := strconv.Atoi(match[1])
		jobs = append(jobs, size)
	}
	assert.Equal(t, o.jobs, jobs, output)
	if o.refusal == "" {
		assert.NoError(t, err, output)
	} else {
		assert.Error(t, err)
		assert.Regexp(t, o.refusal, output)
	}
}

func TestLaunchersWithinLaunchers(t *testing.T) {
	openMPI, mpich := mpiPrefix(t, "OPENMPI_PREFIX"), mpiPrefix(t, "MPICH_PREFIX")
	if !isolated(t) {
		return
	}
	halyard := buildHalyard(t)
	bench := " " + halyard + " " + smallBench
	launchers := map[string]func(ranks int) string{
		"halyard run": func(ranks int) string { return halyard + " run --np " + strconv.Itoa(ranks) + " --" },
		"OpenMPI":     func(ranks int) string { return strings.Join(mpi.OpenMPI(openMPI, ranks), " ") },
		"MPICH":       func(ranks int) string { return strings.Join(mpi.Hydra(mpich, ranks), " ") },
	}
	prterun := strings.Replace(launchers["OpenMPI"](2), "bin/mpirun", "bin/prterun", 1)
	twoHosts := strings.Replace(launchers["MPICH"](4), "-hosts 127.0.0.1", "-hosts 127.0.0.1,127.0.0.2", 1)
	launches := map[string]outcome{
		"prterun":                {script: prterun + bench, refusal: "PMIX_RANK.*HALYARD_SIZE"},
		"a job of one passed on": {script: launchers["OpenMPI"](2) + " -x HALYARD_RANK=0 -x HALYARD_SIZE=1" + bench, refusal: "HALYARD_SIZE.*OMPI_COMM_WORLD_SIZE"},
		"prterun with a size":    {script: "HALYARD_SIZE=2 " + prterun + bench, jobs: []int{2}},
		"port mode on two hosts": {script: "HALYARD_ADDRESS=127.0.0.1 " + twoHosts + " -pmi-port -ppn 2" + bench, jobs: []int{4}},
	}
	for innerName, inner := range launchers {
		launches[innerName+" in a pod"] = outcome{script: "RANK=0 WORLD_SIZE=1 " + inner(2) + bench, jobs: []int{2}}
		for outerName, outer := range launchers {
			if innerName != "OpenMPI" || outerName != "OpenMPI" { // which Open MPI refuses
				launches[innerName+" in "+outerName] = outcome{script: outer(2) + " " + inner(2) + bench, jobs: []int{2, 2}}
			}
		}
	}
	for name, launch := range launches {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			output, err := mpi.Command(ctx, strings.Fields("env "+launch.script)).CombinedOutput()
			launch.check(t, string(output), err)
		})
	}
}
