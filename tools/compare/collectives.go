package main

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/halyard/halyard/tools/compare/mpi"
)

//go:embed timer
var timers embed.FS

// The counts make each timed loop last some tenths of a second.
var (
	tiny, small = workload{8, 20_000, 200_000}, workload{4 << 10, 10_000, 100_000}
	large, huge = workload{1 << 20, 100, 1000}, workload{64 << 20, 2, 10}

	memoryWorkloads = []workload{{8, 0, 200_000}, {64 << 20, 0, 10}, {640 << 20, 0, 2}}
)

// slower is the workload for a case that takes about that many times as long.
func (w workload) slower(times int) workload {
	return workload{w.bytes, max(w.warmups/times, 1), max(w.iterations/times, 3)}
}

// collectives makes the programs of the collective rows.
type collectives struct {
	options
	openMPITimer, mpichTimer, floor string
}

func collectiveSections(ctx context.Context, o options) (times, memory section, err error) {
	c := collectives{o, filepath.Join(o.scratch, "openmpi"), filepath.Join(o.scratch, "mpich"), filepath.Join(o.scratch, "floor")}
	err = errors.Join(compileWithMPI(ctx, c.openMPITimer, o.openMPI), compileWithMPI(ctx, c.mpichTimer, o.mpich), compile(ctx, "floor.c", c.floor, "-mavx2"))
	times, memory = section{rounds: o.rounds, table: collectiveTable}, section{rounds: 1, untimed: true, table: memoryTable}
	add := func(name string, contenders []contender, workloads ...workload) {
		for _, w := range workloads {
			times.rows = append(times.rows, newRow(name, w, contenders))
		}
	}
	window, crowd := c.halyardBench(ranks, "window", "all_reduce", "-R", "2"), 2*ranks

	add("all_reduce/shm", timed(c.onSharedMemory(ranks, "all_reduce")...), tiny, small, large, huge)
	add("all_reduce/floor", []contender{c.floorWith("cached"), c.floorWith("streamed"), window.timed()}, large, huge)
	add("all_reduce/rewritten", timed(c.onSharedMemory(ranks, "all_reduce", "--rewrite")...), large)
	add("all_reduce/4ranks", timed(c.onSharedMemory(crowd, "all_reduce")...), tiny.slower(20), small.slower(20), large.slower(5), huge.slower(3))
	add("all_reduce/busy", []contender{{"quiet", true, window.run}, {window.name, false, window.runOnBusyCores}}, tiny)
	for _, op := range []string{"all_gather", "reduce_scatter", "broadcast", "alltoall"} {
		add(op+"/shm", timed(c.onSharedMemory(ranks, op)...), large)
	}
	add("all_reduce/16bit", []contender{
		{"float32", true, window.run},
		c.halyardBench(ranks, "bfloat16", "all_reduce", "-R", "2", "-d", "bfloat16").timed(),
		c.halyardBench(ranks, "float16", "all_reduce", "-R", "2", "-d", "half").timed(),
	}, huge)
	for _, p := range []program{window, c.halyardBench(ranks, "plain", "all_reduce", "-R", "0")} {
		add("all_reduce/tenfold/"+p.name, []contender{p.tenTimes(huge), p.timed()}, workload{10 * huge.bytes, 1, 3})
	}
	for _, pinned := range []bool{true, false} {
		suffix := map[bool]string{false: "/unpinned"}[pinned]
		add("all_reduce/tcp"+suffix, c.onTCP(ranks, pinned, "all_reduce"), tiny.slower(8), small.slower(5), large, huge.slower(2))
		add("all_reduce/tcp/4ranks"+suffix, c.onTCP(crowd, pinned, "all_reduce"), tiny.slower(40), large.slower(5), huge.slower(3))
		for _, op := range []string{"all_gather", "reduce_scatter", "broadcast", "alltoall"} {
			add(op+"/tcp"+suffix, c.onTCP(ranks, pinned, op), large)
		}
	}

	var weighed []contender
	for _, p := range c.onSharedMemory(ranks, "all_reduce") {
		weighed = append(weighed, contender{p.name, p.isPeer, p.extraMemory})
	}
	for _, w := range memoryWorkloads {
		memory.rows = append(memory.rows, newRow("memory", w, weighed))
	}
	return times, memory, err
}

// onSharedMemory returns each MPI's settings, and ours in a window and on plain memory.
func (c collectives) onSharedMemory(size int, op string, flags ...string) []program {
	openMPI, hydra := append(mpi.OpenMPI(c.openMPI, size), "--mca", "pml", "ob1", "--mca", "btl", "self,sm"), mpi.Hydra(c.mpich, size)
	var programs []program
	if size > ranks {
		openMPI = append(openMPI, "--mca", "mpi_yield_when_idle", "1")
	} else { // with more ranks than cores, MPICH's default takes seconds for a mebibyte
		programs = append(programs, c.mpi("MPICH", c.mpichTimer, hydra, op, flags...))
	}
	return append(programs,
		c.mpi("Open MPI", c.openMPITimer, openMPI, op, flags...),
		c.mpi("MPICH, no device collectives", c.mpichTimer, slices.Concat(hydra, []string{"-genv", "MPIR_CVAR_DEVICE_COLLECTIVES", "none"}), op, flags...),
		c.halyardBench(size, "window", op, slices.Concat(flags, []string{"-R", "2"})...),
		c.halyardBench(size, "plain", op, slices.Concat(flags, []string{"-R", "0"})...))
}

// onTCP returns each MPI and ours, with the ranks on a core each in turn, or as its launcher starts them by default.
func (c collectives) onTCP(size int, pinned bool, op string) []contender {
	openMPI := mpi.OpenMPIAsIs(c.openMPI, size)
	if pinned {
		openMPI = mpi.OpenMPI(c.openMPI, size)
	}
	openMPI = append(openMPI, "--mca", "pml", "ob1", "--mca", "btl", "self,tcp")
	var programs []program
	if size > ranks {
		openMPI = append(openMPI, "--mca", "mpi_yield_when_idle", "1")
	} else { // MPICH never yields on TCP, so with more ranks than cores each step takes a time slice
		hydra := append(mpi.Hydra(c.mpich, size), "-genv", "MPIR_CVAR_NOLOCAL", "1", "-genv", "UCX_TLS", "tcp,self")
		programs = append(programs, c.mpi("MPICH", c.mpichTimer, hydra, op))
	}
	programs = append(programs, c.mpi("Open MPI", c.openMPITimer, openMPI, op), c.halyardBench(size, "plain", op, "--transport", "tcp"))
	for i := range programs {
		programs[i].unpinned = !pinned
	}
	return timed(programs...)
}

func (c collectives) mpi(name, timer string, launcher []string, op string, flags ...string) program {
	return program{name, true, launcher, func(w workload) []string { return slices.Concat([]string{timer, op}, w.arguments(), flags) }, c.scratch, false}
}

func (c collectives) floorWith(stores string) contender {
	return contender{"floor, " + stores, true, func(ctx context.Context, w workload) (float64, error) {
		return timeOf(ctx, append([]string{c.floor, stores}, w.arguments()...))
	}}
}

// compileWithMPI does without mpicc, which wants the compiler that its MPI was built with.
func compileWithMPI(ctx context.Context, timer, prefix string) error {
	lib, err := filepath.Abs(filepath.Join(prefix, "lib"))
	if err != nil {
		return err
	}
	return compile(ctx, "collective.c", timer, "-I", filepath.Join(prefix, "include"), "-L", lib, "-Wl,-rpath,"+lib, "-lmpi")
}

func compile(ctx context.Context, name, program string, flags ...string) error {
	source, err := timers.ReadFile("timer/" + name)
	if err != nil {
		return err
	}
	gcc := exec.CommandContext(ctx, "gcc", append([]string{"-O2", "-o", program, "-x", "c", "-"}, flags...)...)
	gcc.Stdin, gcc.Stderr = bytes.NewReader(source), os.Stderr
	if err := gcc.Run(); err != nil {
		return fmt.Errorf("cannot compile %s with %v: %w", name, flags, err)
	}
	return nil
}
