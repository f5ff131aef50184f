// Package launchenv reads a process's place in its job from the variables that
// halyard run, torchrun, mpirun, srun or Kubernetes set. Where they leave doubt, it
// returns an error that names them.
//
// To add a launcher, describe its variables in launchers.go and add it to the list there.
// Code that only one launcher needs has its own file, as slurm.go and hydra.go do.
package launchenv

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// The variables that halyard run sets.
const (
	RankVariable = "HALYARD_RANK"
	SizeVariable = "HALYARD_SIZE"
	JobVariable  = "HALYARD_JOB"
	// JoinVariable makes a process a newcomer to a running job.
	JoinVariable = "HALYARD_JOIN"
	// These two tell its ranks from ranks that are started by hand, and from those of another run.
	LocalSizeVariable = "HALYARD_LOCAL_SIZE"
	RunVariable       = "HALYARD_RUN_ID"
)

// PodIndexVariable is set in every pod of a Kubernetes indexed Job, whether or not they form a job of ours.
const PodIndexVariable = "JOB_COMPLETION_INDEX"

// Place is a process's place in its job.
type Place struct {
	Rank, Size int
	// LocalSize is the number of ranks on a machine, or 0 if no launcher says.
	LocalSize int
	// Identity is equal for all ranks of this launch and differs from any other
	// launch's on this machine. It is empty if there is nothing to tell by.
	Identity string
	// Launch is the part of that which is equal on all machines.
	Launch string
	// Leader is rank 0's host, as far as the launcher tells.
	Leader Leader
	// Variables are those that the place was read from, with their values, for messages.
	Variables string
	// Hint, if set, says why the other ranks may never come.
	Hint string
}

// Leader is where a launcher has put rank 0.
type Leader struct {
	Host string
	// Variable is the one that names the host, or that fails to.
	Variable string
	// Doubt says why there is no Host although there is a Variable.
	Doubt string
}

// Detect returns this process's place. With no launcher it is rank 0 of 1, with no Variables.
func Detect(ctx context.Context) (Place, error) {
	if Getenv(RankVariable) != "" && Getenv(SizeVariable) == "" {
		return Place{}, errHalfSet
	}
	chain := ancestors()
	inner, outer, err := innermost(readClaims(chain), chain)
	if err != nil {
		return Place{}, err
	}
	if len(inner) == 0 {
		return Place{Size: 1, LocalSize: 1}, checkAlone(len(outer) > 0)
	}
	size, source, err := sizeOf(ctx, inner)
	if err != nil {
		return Place{}, err
	}
	rank := inner[0].rank
	if rank >= size {
		return Place{}, invalid("%s=%d is not below %s=%d", inner[0].rankVariable, rank, source, size)
	}
	if err := checkJobOfOne(inner, outer, chain); err != nil {
		return Place{}, err
	}
	place := complete(Place{Rank: rank, Size: size}, inner, outer, chain)
	if slices.ContainsFunc(inner, func(c claim) bool { return c.maybeInSlurmShell(chain) }) {
		place.Hint = slurmShellHint
	}
	if source == SizeVariable && inner[0].launcher != halyard && inner[0].launcher != pod {
		place.Variables += " " + quoted(SizeVariable)
	}
	return place, nil
}

// Given returns the place of a rank that the program has told its rank and size. A
// launcher around it still says which launch this is.
func Given(rank, size int) Place {
	chain := ancestors()
	around := slices.DeleteFunc(readClaims(chain), func(c claim) bool { return c.err != nil })
	return complete(Place{Rank: rank, Size: size}, nil, around, chain)
}

// complete adds all but the rank and size. They come from the inner claims. Where those
// do not tell the machines, a script has renumbered the ranks of an outer launcher of the same size.
func complete(place Place, inner, outer []claim, chain []process) Place {
	sources := slices.Clone(inner)
	for _, c := range outer {
		if c.size == place.Size && c.launcher != pod && !c.inSlurmShell(chain) && !slices.ContainsFunc(sources, claim.tellsMachines) {
			sources = append(sources, c)
		}
	}
	var variables []string
	for _, c := range sources {
		place.LocalSize = cmp.Or(place.LocalSize, c.localSize)
		if c.leader != nil && place.Leader.Variable == "" {
			place.Leader = c.leader(place.Rank)
		}
		variables = append(variables, c.variables()...)
	}
	place.Variables = quoted(variables...)
	place.Launch, place.Identity = identify(sources, outer, chain)
	return place
}

func identify(sources, outer []claim, chain []process) (launch, identity string) {
	namers := slices.DeleteFunc(slices.Clone(sources), claim.namesNothing)
	if len(namers) == 0 && !slices.ContainsFunc(sources, claim.fromHalyardRun) {
		namers = surrounding(outer)
	}
	var names []string
	for _, c := range namers {
		if c.named() {
			names = append(names, assignments(slices.Concat(c.identity, c.detail))...)
			if !c.perMachine {
				launch = cmp.Or(launch, strings.Join(assignments(c.identity), " "))
			}
		}
	}
	identity = strings.Join(unique(names), " ")
	if identity == "" && len(namers) > 0 {
		identity = launcherOf(chain, namers[len(namers)-1].marks())
	}
	if Getenv(RankVariable) != "" {
		identity += Getenv(JobVariable) // halyard run's, which counts beside a name in the options
	}
	return launch, identity
}

// surrounding returns the nearest launcher of any size, or else one that has left only its name.
func surrounding(outer []claim) []claim {
	for _, c := range outer {
		if !c.namesNothing() {
			return []claim{c}
		}
	}
	for _, c := range launchers {
		if c.named() {
			return []claim{{launcher: c}}
		}
	}
	return nil
}

// sizeOf returns the job's size, and the name of what gave it.
func sizeOf(ctx context.Context, inner []claim) (size int, source string, err error) {
	first, sizeByHand := inner[0], Getenv(SizeVariable) != "" && Getenv(RankVariable) == ""
	if sized := slices.IndexFunc(inner, func(c claim) bool { return c.size > 0 }); sized >= 0 {
		c := inner[sized]
		if sizeByHand && Getenv(PodIndexVariable) == "" {
			if size, err := number(SizeVariable, 1); err != nil || size != c.size {
				return 0, "", cmp.Or(err, invalid("%s differs from the launcher's %s; unset it", quoted(SizeVariable), quoted(c.sizeVariable)))
			}
		}
		return c.size, c.sizeVariable, nil
	}
	remedy := "set " + SizeVariable + " to the number of ranks"
	if Getenv(RankVariable) != "" {
		remedy += ", and unset " + RankVariable
	}
	switch {
	case sizeByHand:
		size, err = number(SizeVariable, 1)
		return size, SizeVariable, err
	case first.querySize != nil:
		size, err = first.querySize(ctx, first.rank)
		if err != nil {
			err = invalid("%s gives a rank, but the job's size cannot be had from %s (%w); %s", quoted(first.rankVariable), quoted(first.required), err, remedy)
		}
		return size, "size", err
	case first.sizeVariable != "":
		return 0, "", invalid("%s gives a rank, but %s is not set; set it, or %s", quoted(first.rankVariable), first.sizeVariable, remedy)
	default:
		return 0, "", invalid("%s gives a rank, but the launcher does not give the job's size; %s", quoted(first.rankVariable), remedy)
	}
}

var errHalfSet = invalid("%s and %s must be set together", RankVariable, SizeVariable)

// checkAlone refuses half of a launcher's variables, unless that launcher has started an interactive shell.
func checkAlone(inShell bool) error {
	if Getenv(SizeVariable) != "" && Getenv(RankVariable) == "" {
		return errHalfSet
	}
	if inShell {
		return nil
	}
	for _, c := range launchers {
		if _, err := number(c.sizeVariable, 2); err == nil && c.sizeVariable != SizeVariable {
			return invalid("%s gives a size, but %s gives no rank; set both or neither", quoted(c.sizeVariable), c.rankVariable)
		}
	}
	// Rank 0 proves nothing: a batch script has it too.
	for _, c := range launchers {
		if _, err := number(c.rankVariable, 1); err == nil && c.required != "" && c != pod {
			return invalid("%s gives a rank, but %s is not set; set both or neither", quoted(c.rankVariable), c.required)
		}
	}
	return nil
}

// Getenv returns a variable without the white space that a file or a shell may have left around it.
func Getenv(name string) string { return input.Clean(os.Getenv(name)) }

// assignments returns NAME=value for each of the variables that is set.
func assignments(names []string) (set []string) {
	for _, name := range names {
		if value := Getenv(name); value != "" {
			set = append(set, name+"="+value)
		}
	}
	return set
}

// quoted is assignments for a message.
func quoted(names ...string) string {
	var set []string
	for _, name := range unique(names) {
		if value := Getenv(name); value != "" {
			set = append(set, name+"="+input.Quote(value))
		}
	}
	return strings.Join(set, " ")
}

func unique(words []string) (kept []string) {
	for _, word := range words {
		if !slices.Contains(kept, word) {
			kept = append(kept, word)
		}
	}
	return kept
}

func number(variable string, least int) (int, error) {
	value, err := strconv.Atoi(Getenv(variable))
	if err != nil || value < least {
		return 0, invalid("%s is not a whole number of at least %d", quoted(variable), least)
	}
	return value, nil
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}
