// Package bench times and verifies collectives as nccl-tests does, and transfers
// between two ranks, on any backend.
package bench

import (
	"iter"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
)

// Registration is how the buffers are made known to the collective library.
type Registration int

// The registrations, numbered as by nccl-tests' -R.
const (
	Unregistered Registration = iota
	Registered
	InWindow
	shareable // what the last two mean for a transfer, which has no collective library
)

func (r Registration) String() string {
	return [...]string{"plain", "registered", "window", "shareable"}[r]
}

// Blocking is what follows each timed call of a collective.
type Blocking int

// The ways to block, numbered as by nccl-tests' -z.
const (
	NoWait Blocking = iota
	WaitAndBarrier
	Wait
	UntimedBarrier
)

// Average is how the ranks' times for a collective become one.
type Average int

// The averages.
const (
	Mean Average = iota
	OfRank0
	Least
	Most
)

// AllRoots makes each rank the root in turn.
const AllRoots = -1

// Config says what to measure. All ranks must have the same.
type Config struct {
	Collective workload.Collective
	Transfer   *Transfer     // if set, it is measured in place of the collective
	Pieces     int           // for a scattered transfer
	Transport  p2p.Transport // that a transfer must take; "" leaves the choice to its engine
	Sizes      Sizes
	Types      []ccl.DataType // those that the library lacks are left out, unless that leaves none
	Ops        []ccl.Op       // for a collective that reduces
	Root       int            // for one that has a root: a rank, or AllRoots

	// Warmups, Iterations and Checks count the calls before, in and after the timed loop.
	Warmups, Iterations, Checks int
	Registration                Registration
	// Rewrite has a collective's input written before each call, within the timed loop.
	Rewrite  bool
	Blocking Blocking
	Average  Average
	Cycles   int           // how often the series of sizes is measured; 0 is once
	Timeout  time.Duration // of each row; 0 is none
}

// series yields the sizes of every cycle.
func (c Config) series() iter.Seq[int] {
	return func(yield func(int) bool) {
		for range max(c.Cycles, 1) {
			for size := range c.Sizes.all() {
				if !yield(size) {
					return
				}
			}
		}
	}
}

func (c Config) name() string {
	if c.Transfer != nil {
		return c.Transfer.String()
	}
	return c.Collective.String()
}

func (c Config) pieces() int {
	if c.Transfer != nil && c.Transfer.Scattered {
		return c.Pieces
	}
	return 1
}

// Sizes is a series of message sizes in bytes, from Min to at most Max.
type Sizes struct {
	Min, Max int
	// Step is added to each size to get the next, unless Factor is above 1.
	Step, Factor int
}

func (s Sizes) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for size := s.Min; size <= s.Max && yield(size); {
			switch {
			case s.Factor <= 1:
				size += s.Step
			case size > s.Max/s.Factor:
				return
			default:
				size = max(size*s.Factor, 1)
			}
		}
	}
}

func (s Sizes) largest() (last int) {
	if s.Factor <= 1 {
		return s.Max - (s.Max-s.Min)%s.Step
	}
	for size := range s.all() {
		last = size
	}
	return last
}

// noRoot is the root of a collective that has none.
const noRoot = -1

// count returns the elements of one block, for a message of at most size bytes.
func (c Config) count(size, ranks int, t ccl.DataType) int {
	const shareAlignment = 16 // as in nccl-tests
	if c.Collective.Divided() {
		size = size / ranks / shareAlignment * shareAlignment
	}
	return size / t.Size()
}

// trials yields the rows in the order of nccl-tests.
func (c Config) trials(ranks int) iter.Seq[workload.Trial] {
	firstRoot, lastRoot := c.Root, c.Root
	if !c.Collective.Rooted() {
		firstRoot, lastRoot = noRoot, noRoot
	} else if c.Root == AllRoots {
		firstRoot, lastRoot = 0, ranks-1
	}
	return func(yield func(workload.Trial) bool) {
		for _, dataType := range c.Types {
			for _, op := range c.Collective.Operators(c.Ops) {
				for root := firstRoot; root <= lastRoot; root++ {
					for size := range c.series() {
						t := workload.Trial{Collective: c.Collective, Type: dataType, Op: op, Root: root, Count: c.count(size, ranks, dataType)}
						if !yield(t) {
							return
						}
					}
				}
			}
		}
	}
}
