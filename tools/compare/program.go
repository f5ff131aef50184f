package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/tools/compare/mpi"
)

// pinScript runs its arguments on a core, which ranks take in turn. It leaves the
// process id, which exec keeps, in a file of that name in the folder $0.
const pinScript = `rank=${HALYARD_RANK:-${OMPI_COMM_WORLD_RANK:-$PMI_RANK}}
echo $$ >"$0/$rank" && exec taskset -c $((rank % 2)) "$@"`

const runLimit = 2 * time.Minute

// program is ranks under a launcher that print the JSON of halyard bench, and fail on wrong data.
type program struct {
	name      string
	isPeer    bool
	launcher  []string
	words     func(workload) []string
	pidFolder string
	unpinned  bool
}

// underHalyardRun returns a program whose ranks find each other with package job.
func (o options) underHalyardRun(size int, name string, isPeer bool, words func(workload) []string) program {
	return program{name, isPeer, []string{o.halyard, "run", "--np", strconv.Itoa(size), "--"}, words, o.scratch, false}
}

func (o options) halyardBench(size int, name, op string, flags ...string) program {
	return o.underHalyardRun(size, name, false, func(w workload) []string {
		return append([]string{
			o.halyard, "bench", op, "--json", "--backend", "host",
			"-b", strconv.Itoa(w.bytes), "-e", strconv.Itoa(w.bytes), "-w", strconv.Itoa(w.warmups), "-n", strconv.Itoa(w.iterations),
		}, flags...)
	})
}

func (p program) timed() contender { return contender{p.name, p.isPeer, p.run} }

func timed(programs ...program) (contenders []contender) {
	for _, p := range programs {
		contenders = append(contenders, p.timed())
	}
	return contenders
}

// run returns the microseconds of an operation, out of place.
func (p program) run(ctx context.Context, w workload) (float64, error) {
	if p.unpinned {
		return timeOf(ctx, slices.Concat(p.launcher, p.words(w)))
	}
	return timeOf(ctx, slices.Concat(p.launcher, []string{"sh", "-c", pinScript, p.pidFolder}, p.words(w)))
}

// tenTimes is the peer of a tenfold row: the usual workload, as if it were run ten times.
func (p program) tenTimes(usual workload) contender {
	return contender{"a tenth, ten times", true, func(ctx context.Context, _ workload) (float64, error) {
		microseconds, err := p.run(ctx, usual)
		return 10 * microseconds, err
	}}
}

// runOnBusyCores shares each core with a process that never sleeps.
func (p program) runOnBusyCores(ctx context.Context, w workload) (float64, error) {
	for core := range ranks {
		spinner := exec.Command("taskset", "-c", strconv.Itoa(core), "sh", "-c", "while :; do :; done")
		spinner.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if err := spinner.Start(); err != nil {
			return 0, err
		}
		defer func() { _, _ = spinner.Process.Kill(), spinner.Wait() }()
	}
	return p.run(ctx, w)
}

func timeOf(ctx context.Context, line []string) (float64, error) {
	cmd := mpi.Command(ctx, line)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return 0, err
	}
	// An MPI may print warnings on either side of the result.
	var report bench.Report
	err = json.NewDecoder(bytes.NewReader(output[max(0, bytes.IndexByte(output, '{')):])).Decode(&report)
	if err != nil || len(report.Rows) != 1 {
		return 0, fmt.Errorf("it printed no result: %q", output)
	}
	return report.Rows[0].Microseconds, nil
}

// printTime is how a program of this command's own gives timeOf its result.
func printTime(command *cobra.Command, microseconds float64) error {
	return cmdline.PrintJSON(command.OutOrStdout(), bench.Report{Rows: []bench.Row{{Result: bench.Result{Microseconds: microseconds}}}})
}

func (w workload) arguments() []string {
	return []string{strconv.Itoa(w.bytes), strconv.Itoa(w.warmups), strconv.Itoa(w.iterations)}
}
