// Package mpi starts ranks under Open MPI and MPICH on this machine, with all their
// traffic on the loopback interface. Call [Isolate] first.
package mpi

import (
	"context"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// OpenMPI returns the words to put before a program, for the installation at prefix.
// They bind no rank to a core, and more of mpirun's options may follow them.
func OpenMPI(prefix string, ranks int) []string {
	return append(OpenMPIAsIs(prefix, ranks), "--bind-to", "none")
}

// OpenMPIAsIs is [OpenMPI] with the launcher's own choice of binding.
func OpenMPIAsIs(prefix string, ranks int) []string {
	return mpirun(prefix, "--allow-run-as-root", "--oversubscribe", "-np", strconv.Itoa(ranks))
}

// Hydra is [OpenMPI] for MPICH's launcher.
func Hydra(prefix string, ranks int) []string {
	return mpirun(prefix, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-np", strconv.Itoa(ranks))
}

func mpirun(prefix string, options ...string) []string {
	return append([]string{
		"env", "PRTE_MCA_prte_if_include=lo", "OMPI_MCA_btl_tcp_if_include=lo",
		"FI_TCP_IFACE=lo", "UCX_NET_DEVICES=lo", "UCX_WARN_UNUSED_ENV_VARS=n",
		filepath.Join(prefix, "bin", "mpirun"),
	}, options...)
}

// Command is [exec.CommandContext] for a launcher, which needs SIGTERM and some time
// to take its ranks and their shared memory along.
func Command(ctx context.Context, line []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}
