package halyard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

// fixedFlags are the flags of nccl-tests for what bench does in one way only. Pasted
// lines spell out their defaults, so the values that change nothing are accepted.
var fixedFlags = []struct {
	name, shorthand string
	accepted        []string
	why             string // no other is
}{
	{"agg_iters", "m", []string{"1"}, "calls are not grouped"},
	{"parallel_init", "p", []string{"0", "1"}, "it is a switch"}, // a process has one communicator
	{"cudagraph", "G", []string{"0"}, "calls are not captured in a graph"},
	{"stream_null", "y", []string{"0"}, "calls never use the null stream"},
	{"report_cputime", "C", []string{"0"}, "only the time to completion is measured"},
	{"report_timestamps", "S", []string{"0"}, "rows have no time stamps"},
	{"per_iter_timing", "I", []string{"0"}, "calls are timed together"},
	{"per_iter_skip", "K", []string{"0"}, "calls are timed together, after the -w untimed ones"},
	{"memory", "M", []string{"0"}, "there is no report of memory use"},
	{"unalign", "u", []string{"0"}, "buffers are always aligned"},
	{"cta_policy", "x", []string{"0"}, "NCCL takes its policy from NCCL_CTA_POLICY"},
	{"device_implementation", "D", []string{"0"}, "only the library's own kernels are measured"},
	{"device_cta_count", "V", []string{"16"}, "only the library's own kernels are measured"},
	{"output_file", "J", nil, "--json prints JSON to standard output"},
}

func declareFixedFlags(command *cobra.Command) {
	declare := func(name, shorthand string, check func(string) (int, error)) {
		command.Flags().VarPF(cmdline.NewFlag(new(int), "N", "", check), name, shorthand, "").Hidden = true
	}
	declare("ngpus", "g", parseDevicesInProcess)
	declare("nthreads", "t", parseDevicesInProcess)
	for _, flag := range fixedFlags {
		declare(flag.name, flag.shorthand, func(text string) (int, error) {
			if slices.Contains(flag.accepted, input.Clean(text)) {
				return 0, nil
			}
			return 0, errors.New(flag.why + "; leave the flag out")
		})
	}
}

func parseDevicesInProcess(text string) (int, error) {
	count, err := cmdline.AtLeast(1)(text)
	if err == nil && count > 1 {
		err = fmt.Errorf("each process drives one device; use --np %d in its place, or have mpirun or srun start %[1]d processes on each machine", count)
	}
	return count, err
}
