package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/halyard/halyard/internal/bench"
	"github.com/halyard/halyard/internal/bench/mpi"
	"github.com/halyard/halyard/internal/prose"
)

//go:embed timer/allreduce.c
var timerSource string

// pinScript runs its arguments on the core with the rank's number. It leaves the
// process id, which exec keeps, in a file of that name in the folder $0.
const pinScript = `rank=${HALYARD_RANK:-${OMPI_COMM_WORLD_RANK:-$PMI_RANK}}
echo $$ >"$0/$rank" && exec taskset -c "$rank" "$@"`

const runLimit = 2 * time.Minute

// contender is one library in one setting.
type contender struct {
	name      string
	isMPI     bool
	launcher  []string
	program   func(workload) []string
	pidFolder string
}

func prepare(ctx context.Context, o options, scratch string) ([]contender, error) {
	openMPI, err := compileTimer(ctx, o.openMPI, filepath.Join(scratch, "allreduce-openmpi"))
	if err != nil {
		return nil, err
	}
	mpich, err := compileTimer(ctx, o.mpich, filepath.Join(scratch, "allreduce-mpich"))
	if err != nil {
		return nil, err
	}
	halyardRun := []string{o.halyard, "run", "--np", strconv.Itoa(ranks), "--"}
	return []contender{
		{"Open MPI", true, append(mpi.OpenMPI(o.openMPI, ranks), "--mca", "pml", "ob1", "--mca", "btl", "self,sm"), openMPI, scratch},
		{"MPICH", true, mpi.Hydra(o.mpich, ranks), mpich, scratch},
		{"MPICH, no device collectives", true, append(mpi.Hydra(o.mpich, ranks), "-genv", "MPIR_CVAR_DEVICE_COLLECTIVES", "none"), mpich, scratch},
		{"Halyard -R 2", false, halyardRun, halyardBench(o.halyard, bench.InWindow), scratch},
		{"Halyard -R 0", false, halyardRun, halyardBench(o.halyard, bench.Unregistered), scratch},
	}, nil
}

// compileTimer does without mpicc, which wants the compiler that its MPI was built with.
func compileTimer(ctx context.Context, prefix, timer string) (func(workload) []string, error) {
	lib, err := filepath.Abs(filepath.Join(prefix, "lib"))
	if err != nil {
		return nil, err
	}
	gcc := exec.CommandContext(ctx, "gcc", "-O2", "-o", timer, "-I", filepath.Join(prefix, "include"), "-x", "c", "-", "-L", lib, "-Wl,-rpath,"+lib, "-lmpi")
	gcc.Stdin, gcc.Stderr = strings.NewReader(timerSource), os.Stderr
	if err := gcc.Run(); err != nil {
		return nil, fmt.Errorf("cannot compile against the MPI in %s: %w", prefix, err)
	}
	return func(w workload) []string {
		return []string{timer, strconv.Itoa(w.bytes), strconv.Itoa(w.warmups), strconv.Itoa(w.iterations)}
	}, nil
}

func halyardBench(halyard string, registration bench.Registration) func(workload) []string {
	return func(w workload) []string {
		return []string{
			halyard, "bench", "all_reduce", "--json", "--backend", "host", "-R", strconv.Itoa(int(registration)),
			"-b", strconv.Itoa(w.bytes), "-e", strconv.Itoa(w.bytes), "-w", strconv.Itoa(w.warmups), "-n", strconv.Itoa(w.iterations),
		}
	}
}

// run returns the microseconds of a call out of place. Both programs fail on wrong data.
func (c contender) run(ctx context.Context, w workload) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	line := slices.Concat(c.launcher, []string{"sh", "-c", pinScript, c.pidFolder}, c.program(w))
	cmd := mpi.Command(ctx, line)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return 0, fmt.Errorf("%s at %s: %w", c.name, prose.Size(w.bytes), err)
	}
	// An MPI may print warnings on either side of the result.
	var report bench.Report
	err = json.NewDecoder(bytes.NewReader(output[max(0, bytes.IndexByte(output, '{')):])).Decode(&report)
	if err != nil || len(report.Rows) != 1 {
		return 0, fmt.Errorf("%s at %s printed no result: %q", c.name, prose.Size(w.bytes), output)
	}
	return report.Rows[0].Microseconds, nil
}
