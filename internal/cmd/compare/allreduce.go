package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/halyard/halyard/internal/bench/mpi"
)

//go:embed timer/allreduce.c
var timerSource string

// The counts make each timed loop last some tenths of a second.
var (
	timedWorkloads  = []workload{{8, 20_000, 200_000}, {4 << 10, 10_000, 100_000}, {1 << 20, 100, 1000}, {64 << 20, 2, 10}}
	memoryWorkloads = []workload{{8, 0, 200_000}, {64 << 20, 0, 10}, {640 << 20, 0, 2}}
)

func allReduceSections(ctx context.Context, o options) (times, memory section, err error) {
	openMPI, err := compileTimer(ctx, o.openMPI, filepath.Join(o.scratch, "allreduce-openmpi"))
	if err != nil {
		return times, memory, err
	}
	mpich, err := compileTimer(ctx, o.mpich, filepath.Join(o.scratch, "allreduce-mpich"))
	if err != nil {
		return times, memory, err
	}
	var timed, weighed []contender
	for _, p := range []program{
		{"Open MPI", true, append(mpi.OpenMPI(o.openMPI, ranks), "--mca", "pml", "ob1", "--mca", "btl", "self,sm"), openMPI, o.scratch},
		{"MPICH", true, mpi.Hydra(o.mpich, ranks), mpich, o.scratch},
		{"MPICH, no device collectives", true, append(mpi.Hydra(o.mpich, ranks), "-genv", "MPIR_CVAR_DEVICE_COLLECTIVES", "none"), mpich, o.scratch},
		o.halyardBench("Halyard -R 2", "all_reduce", "-R", "2"),
		o.halyardBench("Halyard -R 0", "all_reduce", "-R", "0"),
	} {
		timed, weighed = append(timed, p.timed()), append(weighed, contender{p.name, p.isPeer, p.extraMemory})
	}
	times, memory = section{rounds: o.rounds, table: allReduceTable}, section{rounds: 1, table: memoryTable}
	for _, w := range timedWorkloads {
		times.rows = append(times.rows, newRow("all_reduce/shm", w, timed))
	}
	for _, w := range memoryWorkloads {
		memory.rows = append(memory.rows, newRow("memory", w, weighed))
	}
	return times, memory, nil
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
	return func(w workload) []string { return append([]string{timer}, w.arguments()...) }, nil
}
