package launchenv

import (
	"cmp"
	"slices"
	"strings"
)

// claim is what one launcher's variables say of this process.
type claim struct {
	*launcher
	rank, size, localSize int // a size that is not given is 0
	err                   error
	// depth is the number of processes, from this one up, that have inherited the variables.
	depth int
}

// readClaims returns the claims of all launchers whose variables are set, innermost first.
func readClaims(chain []process) (claims []claim) {
	for _, c := range launchers {
		if Getenv(c.rankVariable) == "" || c.required != "" && Getenv(c.required) == "" {
			continue
		}
		// A pod's index is the last resort: whatever else gives a rank runs within the pod.
		if c == pod && slices.ContainsFunc(claims, func(other claim) bool { return !other.rankOnly() }) {
			continue
		}
		claims = append(claims, c.read(chain))
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(a.depth, b.depth) })
	return slices.DeleteFunc(slices.Clone(claims), func(c claim) bool {
		// RANK is a common name. Without WORLD_SIZE it counts only where nothing explains it.
		return c.rankOnly() && (c.err != nil || slices.ContainsFunc(claims, func(other claim) bool {
			return !other.rankOnly() && (other.depth <= c.depth || other.rank == c.rank)
		}))
	})
}

func (c *launcher) read(chain []process) claim {
	result := claim{launcher: c, depth: depthOf(chain, c.marks())}
	take := func(variable string, least int) int {
		if Getenv(variable) == "" {
			return 0
		}
		value, err := number(variable, least)
		result.err = cmp.Or(result.err, err)
		return value
	}
	result.size = take(c.sizeVariable, 1)
	result.rank = take(c.rankVariable, 0)
	for _, variable := range c.localSizes {
		result.localSize = cmp.Or(result.localSize, take(variable, 1))
	}
	if c.readLocalSize != nil {
		result.localSize = c.readLocalSize()
	}
	if c == halyard && result.localSize != result.size {
		result.localSize = 0 // it is of a job that halyard run started further out
	}
	return result
}

func (c claim) rankOnly() bool { return c.launcher == torchrun && Getenv(c.sizeVariable) == "" }

func (c claim) tellsMachines() bool { return c.localSize > 0 }

func (c claim) namesNothing() bool { return c.launcher == halyard || c.launcher == pod }

func (c claim) fromHalyardRun() bool { return c.launcher == halyard && c.tellsMachines() }

func (c claim) byHand() bool { return c.launcher == halyard && !c.fromHalyardRun() }

func (c claim) fromDaemon(chain []process) bool {
	return c.depth < len(chain) && chain[c.depth].isOneOf(c.daemons)
}

func (c claim) oneOfSeveral() bool { return c.rank > 0 || c.size > 1 || c.localSize > 1 }

// innermost separates the claims of the launcher that started this process, which agree, from
// those that it passed on. There are none of the first kind in a process that runs alone.
func innermost(claims []claim, chain []process) (inner, outer []claim, err error) {
	if len(claims) == 0 {
		return nil, nil, nil
	}
	depth := claims[0].depth
	if claims[0].byHand() {
		return claims[:1], claims[1:], claims[0].err
	}
	// A daemon hands on variables that it was not started with, so they seem as new as its own.
	// Only those that a script may have set on the way from there remain in doubt.
	startedBy := func(c claim) bool { return c.depth == depth && c.fromDaemon(chain) }
	daemonKnown := slices.ContainsFunc(claims, startedBy)
	for _, c := range claims {
		// A place that was set by hand is not overruled in silence.
		if c.byHand() || c.depth == depth && (!daemonKnown || startedBy(c) || c.launcher == torchrun) {
			inner = append(inner, c)
		} else {
			outer = append(outer, c)
		}
	}
	if slices.ContainsFunc(inner, func(c claim) bool { return c.inSlurmShell(chain) }) {
		return nil, claims, nil
	}
	return inner, outer, checkAgreement(inner)
}

func checkAgreement(claims []claim) error {
	var said []string
	size, agree := 0, true
	for _, c := range claims {
		if c.err != nil {
			return c.err
		}
		size = cmp.Or(size, c.size)
		agree = agree && c.rank == claims[0].rank && (c.size == 0 || c.size == size)
		said = append(said, quoted(c.rankVariable, c.sizeVariable))
	}
	if agree {
		return nil
	}
	return invalid("the launchers' variables disagree on this process's place: %s; unset those that are not this job's", strings.Join(said, ", but "))
}

// checkJobOfOne refuses a size of 1 that all ranks of a larger launch may have been handed.
// With any other size they would claim one rank and fail, but with this each would succeed alone.
func checkJobOfOne(inner, outer []claim, chain []process) error {
	at := slices.IndexFunc(inner, func(c claim) bool { return c.size == 1 })
	if at < 0 {
		return nil
	}
	one, all := inner[at], slices.Concat(inner, outer)
	if Getenv(PodIndexVariable) != "" && Getenv(SizeVariable) != "" && Getenv(RankVariable) == "" {
		all = append(all, pod.read(chain))
	}
	shell := slices.IndexFunc(all, func(c claim) bool { return c.inSlurmShell(chain) })
	for i, c := range all {
		if i == at || !c.oneOfSeveral() || shell >= 0 && c.depth >= all[shell].depth {
			continue
		}
		// Scripts and container images set RANK and WORLD_SIZE for other programs. torchrun adds the local size.
		scripted := one.launcher == torchrun && !one.tellsMachines()
		handedOn := c.depth <= one.depth && (one.byHand() || one.launcher == torchrun)
		if i < len(inner) || scripted || handedOn {
			return invalid("%s make this process a job of one, but %s make it one rank of several; unset those that are not this job's, or start it with halyard run --np 1 to run it alone",
				quoted(one.rankVariable, one.sizeVariable), quoted(slices.Concat([]string{c.rankVariable, c.sizeVariable}, c.localSizes)...))
		}
	}
	return nil
}
