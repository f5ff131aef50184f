//go:build integration

package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/tools/compare/mpi"
)

// slurmConf takes the folder and the two nodes, which are named by their addresses.
// Nothing outside the test's namespaces reaches the daemons, so they need no munge.
const slurmConf = `ClusterName=test
SlurmctldHost=localhost(%[2]s)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/linear
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
MailProg=/bin/true
StateSaveLocation=%[1]s/state
SlurmdSpoolDir=%[1]s/%%n
SlurmctldPidFile=%[1]s/slurmctld.pid
SlurmdPidFile=%[1]s/%%n.pid
NodeName=%[2]s CPUs=4
NodeName=%[3]s CPUs=4
PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE:8
`

// cluster is Slurm on two network namespaces.
type cluster struct {
	nodes  []*testutil.Machine
	folder string
	env    []string
}

func startSlurm(t *testing.T) *cluster {
	prefix := os.Getenv("SLURM_PREFIX")
	require.NotEmpty(t, prefix, "SLURM_PREFIX must name the folder that holds bin/srun; make integration sets it")
	if os.Geteuid() != 0 {
		t.Skip("slurmd needs root to start tasks")
	}
	c := &cluster{nodes: testutil.Machines(t, 2), folder: t.TempDir()}
	conf := filepath.Join(c.folder, "slurm.conf")
	require.NoError(t, os.WriteFile(conf, fmt.Appendf(nil, slurmConf, c.folder, c.nodes[0].Host, c.nodes[1].Host), 0o600))
	c.env = append(os.Environ(), "SLURM_CONF="+conf, "PATH="+filepath.Join(prefix, "bin")+":"+os.Getenv("PATH"))

	program := func(name string) string { return filepath.Join(prefix, "sbin", name+"-wlm") }
	c.startDaemon(t, c.nodes[0], program("slurmctld"), "-D", "-c")
	for _, node := range c.nodes {
		c.startDaemon(t, node, program("slurmd"), "-D", "-N", node.Host, "-d", program("slurmstepd"))
	}
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		output, _ := c.run(t, "sinfo --noheader --format '%D %t'")
		assert.Equal(collect, "2 idle\n", output)
	}, time.Minute, 100*time.Millisecond)
	return c
}

// startDaemon gives it a PID namespace, so that all that it starts ends with it.
func (c *cluster) startDaemon(t *testing.T, node *testutil.Machine, command ...string) {
	line := slices.Concat(node.Enter, []string{"unshare", "--pid", "--kill-child", "--mount-proc"}, command)
	var log strings.Builder
	daemon := exec.CommandContext(t.Context(), line[0], line[1:]...)
	daemon.Dir = c.folder
	daemon.Env = c.env
	daemon.Stdout = &log
	daemon.Stderr = &log
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, daemon.Start())
	t.Cleanup(func() {
		_ = daemon.Wait()
		if t.Failed() { // the test's context has killed it
			t.Log(log.String())
		}
	})
}

// run runs a script on the first node.
func (c *cluster) run(t *testing.T, script string, env ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := mpi.Command(ctx, slices.Concat(c.nodes[0].Enter, []string{"sh", "-c", script}))
	cmd.Env, cmd.Dir = slices.Concat(c.env, env), c.folder
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestUnderSlurm(t *testing.T) {
	c, halyard := startSlurm(t), buildHalyard(t)
	env := []string{
		"HALYARD=" + halyard, "BENCH=" + halyard + " " + smallBench, "HALYARD_SECRET=" + rand.Text(),
		"OPENMPI=" + filepath.Join(mpiPrefix(t, "OPENMPI_PREFIX"), "bin", "mpirun") + " --allow-run-as-root --oversubscribe --bind-to none",
		"MPICH=" + filepath.Join(mpiPrefix(t, "MPICH_PREFIX"), "bin", "mpiexec") + " -iface eth0",
		"FIRST=" + c.nodes[0].Host,
	}
	for name, launch := range map[string]outcome{
		"one node":                 {script: "HALYARD_SECRET= srun -N 1 -n 3 $BENCH", jobs: []int{3}},
		"two nodes":                {script: "srun -N 2 -n 3 $BENCH", jobs: []int{3}},
		"two nodes with no secret": {script: "HALYARD_SECRET= srun -N 2 -n 2 $BENCH", refusal: "HALYARD_SECRET"},
		"pmi2":                     {script: "srun --mpi=pmi2 -N 2 -n 2 $BENCH", jobs: []int{2}},
		"a launcher on each node":  {script: "HALYARD_SECRET= srun -N 2 -n 2 $BENCH --np 2", jobs: []int{2, 2}},
		"a script that sets RANK":  {script: `srun -N 2 -n 2 sh -c 'RANK=$SLURM_PROCID WORLD_SIZE=2 $BENCH; exit $?'`, jobs: []int{2}},
		"in a pod":                 {script: "RANK=0 WORLD_SIZE=1 srun -N 1 -n 2 $BENCH", refusal: "WORLD_SIZE.*SLURM_PROCID"},
		"an exported job of one":   {script: "HALYARD_RANK=0 HALYARD_SIZE=1 srun -N 1 -n 2 $BENCH", refusal: "HALYARD_SIZE.*SLURM_PROCID"},
		"an exported rank":         {script: "HALYARD_RANK=0 HALYARD_SIZE=2 srun -N 1 -n 2 $BENCH", refusal: "claimed twice.*HALYARD_RANK"},
		"a job of one on each":     {script: "srun -N 2 -n 2 $BENCH --np 1", jobs: []int{1, 1}},
		"in halyard run":           {script: "$HALYARD run --np 1 -- srun -N 2 -n 2 $BENCH", jobs: []int{2}},
		"in mpirun":                {script: "$OPENMPI -n 1 srun -N 2 -n 2 $BENCH", jobs: []int{2}},
		"Hydra in an allocation":   {script: "HALYARD_ADDRESS=$FIRST salloc -N 2 -n 4 $MPICH -n 4 -ppn 2 $BENCH", jobs: []int{4}},
		"Hydra's port mode":        {script: "HALYARD_ADDRESS=$FIRST salloc -N 2 -n 4 $MPICH -pmi-port -n 4 -ppn 2 $BENCH", jobs: []int{4}},
		"a terminal":               {script: inTerminal("srun -N 1 -n 2 --pty $BENCH", ""), jobs: []int{2}},
		"an interactive shell":     {script: inTerminal("srun -N 1 -n 4 --pty sh", "$BENCH; exit"), jobs: []int{1}},
		"a script piped to a step": {script: inTerminal("srun -N 1 -n 4 --pty sh", "echo $BENCH | srun --overlap -n 3 sh; exit"), jobs: []int{3}},
		"a step from that shell":   {script: inTerminal("srun -N 1 -n 4 --pty sh", "srun --overlap -n 3 $BENCH; exit"), jobs: []int{3}},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := c.run(t, launch.script, env...)
			launch.check(t, output, err)
		})
	}
}

// Each launch has a cluster of its own: after a step with a host file, Slurm 22.05.8's controller crashes at the next job.
func TestUnderSlurmWithAHostFile(t *testing.T) {
	bench := buildHalyard(t) + " " + smallBench
	for name, launch := range map[string]outcome{
		"that all can read": {script: "srun -n 2 " + bench, jobs: []int{2}},
		"that none can":     {script: "srun -n 2 --chdir / " + bench, refusal: "SLURM_HOSTFILE.*HALYARD_ADDRESS"},
	} {
		t.Run(name, func(t *testing.T) {
			c := startSlurm(t)
			hosts := fmt.Sprintf("# the last node first\n%s\n%s\n", c.nodes[1].Host, c.nodes[0].Host)
			require.NoError(t, os.WriteFile(filepath.Join(c.folder, "hosts"), []byte(hosts), 0o600))
			output, err := c.run(t, launch.script, "SLURM_HOSTFILE=hosts", "HALYARD_SECRET="+rand.Text())
			launch.check(t, output, err)
		})
	}
}

// inTerminal returns a script that runs the command with a terminal, and types the line into it.
func inTerminal(command, line string) string {
	return fmt.Sprintf(`python3 -c 'import os, pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)' %s <<'END'`+"\n%s\nEND", command, line)
}
