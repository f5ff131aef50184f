package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/cli/bench"
)

// gpus is how many devices a GPU backend finds.
type gpus struct {
	backend string
	count   int
}

type plan struct {
	backend      string
	ranks        int
	registration bench.Registration
	why          string
}

// choose takes the first backend that has several GPUs and a collective library, or else the host.
func choose(found []gpus, libraries []ccl.Library) plan {
	var obstacles []string
	for _, g := range found {
		i := slices.IndexFunc(libraries, func(l ccl.Library) bool { return l.Backend == g.backend })
		switch {
		case g.count == 0:
		case g.count == 1:
			obstacles = append(obstacles, g.backend+" has only one GPU")
		case i < 0:
			obstacles = append(obstacles, g.backend+" has no collective library")
		case libraries[i].Err != nil:
			obstacles = append(obstacles, fmt.Sprintf("%s cannot be used: %v", libraries[i].Name, libraries[i].Err))
		default:
			return planFor(g, libraries[i])
		}
	}
	return plan{host.Name, 2, bench.InWindow, cmp.Or(strings.Join(obstacles, "; "), "no GPU was found")}
}

func planFor(g gpus, library ccl.Library) plan {
	for _, needed := range []device.Capability{ccl.CapWindowRegister, ccl.CapMemAlloc} {
		if support := library.Capabilities[needed]; !support.Supported {
			return plan{g.backend, g.count, bench.Unregistered, fmt.Sprintf("%s has no %s: %s", library.Name, needed, support.Reason)}
		}
	}
	return plan{g.backend, g.count, bench.InWindow, fmt.Sprintf("there are %d GPUs, and %s %s has windows", g.count, library.Name, library.Version)}
}

func (p plan) String() string {
	buffers := "plain buffers"
	if p.registration == bench.InWindow {
		buffers = "a symmetric window"
	}
	return fmt.Sprintf("All-reduce on %d %s ranks over %s, because %s.", p.ranks, p.backend, buffers, p.why)
}

// arguments doubles the size, because no larger factor leads from 8 B to 64 MiB.
func (p plan) arguments() []string {
	return []string{
		"bench", "all_reduce", "--np", strconv.Itoa(p.ranks), "--backend", p.backend,
		"-R", strconv.Itoa(int(p.registration)), "-b", "8", "-e", "64M", "-f", "2", "-w", "5",
	}
}
