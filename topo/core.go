package topo

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// Core is a processor core.
type Core struct {
	Node int   // or [UnknownNode]
	CPUs []int // its hardware threads
}

// Cores groups the given CPUs by core, in the order of their first mention. A CPU
// whose siblings sysfs does not show is a core of its own.
func (m *Machine) Cores(cpus []int) (cores []Core) {
	bySiblings := map[string]int{}
	for _, cpu := range cpus {
		siblings := cmp.Or(m.sysfs.at("devices/system/cpu/cpu", cpu).text("topology/thread_siblings_list"), strconv.Itoa(cpu))
		i, seen := bySiblings[siblings]
		if !seen {
			i, bySiblings[siblings] = len(cores), len(cores)
			cores = append(cores, Core{Node: m.nodeOf(cpu)})
		}
		cores[i].CPUs = append(cores[i].CPUs, cpu)
	}
	return cores
}

func (m *Machine) nodeOf(cpu int) int {
	if i := slices.IndexFunc(m.Nodes, func(n Node) bool { return n.has(cpu) }); i >= 0 {
		return m.Nodes[i].ID
	}
	return UnknownNode
}

func (n Node) has(cpu int) bool {
	for span := range strings.SplitSeq(n.CPUs, ",") {
		from, to, _ := strings.Cut(span, "-")
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(cmp.Or(to, from))
		if firstErr == nil && lastErr == nil && first <= cpu && cpu <= last {
			return true
		}
	}
	return false
}
