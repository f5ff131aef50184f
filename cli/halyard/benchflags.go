package halyard

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/p2p"
)

// spawnedFlag tells a rank that the --np on its command line has been acted on.
const spawnedFlag = "spawned"

// defaultPiece is one layer's keys, or values, for 16 tokens of an 8B model.
const defaultPiece = 32 << 10

const transportVariable = "HALYARD_TRANSPORT"

const maxPieces = 1 << 24

type benchFlags struct {
	bench.Config
	ranks         int
	backends      []string
	json, spawned bool
}

func (f *benchFlags) declare(command *cobra.Command) {
	set := command.Flags()
	set.SortFlags = false
	addRanksFlag(command, &f.ranks, "", "start this many ranks on this machine")
	set.VarP(cmdline.NewFlag(&f.Sizes.Min, "SIZE", "32M", format.ParseSize), "minbytes", "b", "first size")
	set.VarP(cmdline.NewFlag(&f.Sizes.Max, "SIZE", "32M", format.ParseSize), "maxbytes", "e", "largest size")
	set.VarP(cmdline.NewFlag(&f.Sizes.Step, "SIZE", "1M", format.ParseSize), "stepbytes", "i", "add this to get the next size")
	set.VarP(cmdline.NewFlag(&f.Sizes.Factor, "N", "1", cmdline.AtLeast(1)), "stepfactor", "f", "if above 1, multiply by this instead")
	set.VarP(cmdline.NewFlag(&f.Iterations, "N", "20", cmdline.AtLeast(1)), "iters", "n", "timed calls")
	set.VarP(cmdline.NewFlag(&f.Warmups, "N", "1", cmdline.AtLeast(0)), "warmup_iters", "w", "untimed calls before them")
	set.VarP(cmdline.NewFlag(&f.Checks, "N", "1", cmdline.AtLeast(0)), "check", "c", "verified calls after them; 0 checks nothing")
	set.VarP(cmdline.NewFlag(&f.Cycles, "N", "1", cmdline.AtLeast(1)), "run_cycles", "N", "measure the series of sizes this many times")
	set.VarP(cmdline.NewFlag(&f.Average, "N", "1", bench.ParseAverage), "average", "a", "the time is 0 rank 0's, 1 the mean, 2 the least, 3 the most")
	set.VarP(cmdline.NewFlag(&f.Blocking, "N", "0", bench.ParseBlocking), "blocking", "z",
		"after each call: 0 nothing (default), 1 wait and barrier,\n2 wait, 3 wait and untimed barrier")
	set.VarP(cmdline.NewFlag(&f.Timeout, "TIME", "", parseTimeout), "timeout", "T", "fail if one size takes longer")
	set.VarP(cmdline.NewFlag(&f.Types, "TYPE", "float", bench.ParseTypes), "datatype", "d",
		"int8, uint8, int32, uint32, int64, uint64, half,\nbfloat16, float, double, f8e4m3, f8e5m2 or all")
	set.VarP(cmdline.NewFlag(&f.Ops, "NAME", "sum", bench.ParseOps), "op", "o", "sum, prod, max, min, avg or all")
	set.VarP(cmdline.NewFlag(&f.Root, "RANK", "0", bench.ParseRoot), "root", "r", "the root, or all or -1 for each in turn (default 0)")
	set.VarP(cmdline.NewFlag(&f.Registration, "N", "0", bench.ParseRegistration), "local_register", "R",
		"buffers: 0 plain (default), 1 registered, 2 window;\nfor a transfer 0 plain, else shareable (default)")
	set.Var(cmdline.NewFlag(&f.Pieces, "N", "1024", cmdline.Between(1, maxPieces)), "pieces", "scattered pieces of each size, for kv")
	set.Var(cmdline.NewFlag(&f.backends, "B[,B...]", "", cmdline.ListOf(parseBackend)), "backend", "backend, or device such as cuda:1; rank r takes entry r mod count")
	set.Var(cmdline.NewFlag(&f.Transport, "NAME", "auto", parseTransport), "transport", "auto, shm, tcp or ofi")
	set.BoolVar(&f.Rewrite, "rewrite", false, "write a collective's input before each call")
	set.BoolVar(&f.json, "json", false, "print JSON instead of a table")
	set.BoolVar(&f.spawned, spawnedFlag, false, "")
	set.Lookup(spawnedFlag).Hidden = true
	declareFixedFlags(command)
}

var parseTransport = cmdline.OneOf(p2p.Auto, p2p.SHM, p2p.TCP, p2p.OFI)

// parseBackend also takes a device's label, such as cuda:1.
func parseBackend(text string) (string, error) {
	if backend, _ := backends.SplitLabel(text); backend == "" {
		return "", cmdline.WantOneOf(device.Backends())
	}
	return text, nil
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := input.Duration(text)
	if err != nil || timeout < 0 {
		return 0, errors.New("want a time such as 30, 30s or 5m, or 0 for no limit")
	}
	return timeout, nil
}

// complete reads the operation, and lets a default bound give way to the one that was typed.
func (f *benchFlags) complete(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmdline.Usage("OP is missing: %w", cmdline.WantOneOf(bench.OpNames()))
	}
	if err := f.SetOp(args[0]); err != nil {
		return cmdline.Usage("unknown OP %s: %w", input.Quote(args[0]), err)
	}
	if err := cmdline.NoArgs(command, args[1:]); err != nil {
		return cmdline.Usage("%w", err)
	}
	if !command.Flag("transport").Changed {
		f.Transport = "" // so that HALYARD_TRANSPORT applies
		// Ranks that open no engine would never read it.
		if text := input.Clean(os.Getenv(transportVariable)); text != "" {
			if _, err := parseTransport(text); err != nil {
				return cmdline.Usage("there is no transport %s (%s); %w", input.Quote(text), transportVariable, err)
			}
		}
	}
	if f.Sizes.Step == 0 && f.Sizes.Factor == 1 {
		return cmdline.Usage("--stepbytes 0 needs a --stepfactor above 1")
	}
	first, last := command.Flag("minbytes"), command.Flag("maxbytes")
	if f.Transfer != nil && f.Transfer.Scattered {
		if !first.Changed {
			f.Sizes.Min = defaultPiece
		}
		if !last.Changed {
			f.Sizes.Max = defaultPiece
		}
	}
	if f.Transfer != nil && !command.Flag("local_register").Changed {
		f.Registration = bench.Registered
	}
	switch {
	case f.Sizes.Min <= f.Sizes.Max:
	case !last.Changed:
		f.Sizes.Max = f.Sizes.Min
	case !first.Changed:
		f.Sizes.Min = f.Sizes.Max
	default:
		return cmdline.Usage("--minbytes %s is more than --maxbytes %s", input.Brief(first.Value.String()), input.Brief(last.Value.String()))
	}
	return nil
}

// checkFor refuses what a job of that many ranks cannot do.
func (f *benchFlags) checkFor(ranks int) error {
	if f.Transfer != nil && ranks != bench.TransferRanks {
		return cmdline.Usage("%s needs %d ranks, not %d: pass --np %[2]d", f.Transfer, bench.TransferRanks, ranks)
	}
	if f.Collective.Rooted() && f.Root >= ranks {
		return cmdline.Usage("--root %d is beyond the job's last rank, %d", f.Root, ranks-1)
	}
	return nil
}
