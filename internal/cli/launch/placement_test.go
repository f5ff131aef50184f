package launch

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/internal/testutil/sysfs"
	"github.com/halyard/halyard/topo"
)

const unknown = topo.UnknownNode

func discover(t *testing.T, build func(*sysfs.Tree)) *topo.Machine {
	t.Helper()
	tree := &sysfs.Tree{Root: t.TempDir()}
	build(tree)
	require.NoError(t, tree.Err())
	machine, err := topo.Discover(topo.Options{Sysfs: tree.Root})
	require.NoError(t, err)
	return machine
}

// twoSockets has 8 cores of two threads each, and a node of memory alone.
func twoSockets(tree *sysfs.Tree) {
	tree.Node(0, "0-3,8-11")
	tree.Node(1, "4-7,12-15")
	tree.Node(2, "")
	for cpu := range 16 {
		tree.Write(fmt.Sprintf("devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu), fmt.Sprintf("%d,%d", cpu%8, cpu%8+8))
	}
}

func TestPlacement(t *testing.T) {
	sockets, hidden := discover(t, twoSockets), discover(t, func(*sysfs.Tree) {})
	alternating := discover(t, func(tree *sysfs.Tree) { tree.Node(0, "1,3"); tree.Node(1, "0,2") })
	all := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	noDevices := func(ranks int) []int { return slices.Repeat([]int{unknown}, ranks) }
	for name, c := range map[string]struct {
		machine     *topo.Machine
		cpus, nodes []int
		want        string // each rank's CPUs and number of cores
	}{
		"one rank":             {sockets, all, noDevices(1), "[{[0 8 1 9 2 10 3 11 4 12 5 13 6 14 7 15] 8}]"},
		"blocks":               {sockets, all, noDevices(4), "[{[0 8 1 9] 2} {[2 10 3 11] 2} {[4 12 5 13] 2} {[6 14 7 15] 2}]"},
		"no rank across nodes": {sockets, all, noDevices(3), "[{[0 8 1 9] 2} {[2 10 3 11] 2} {[4 12 5 13 6 14 7 15] 4}]"},
		"near devices":         {sockets, all, []int{1, 0, 1}, "[{[4 12 5 13] 2} {[0 8 1 9 2 10 3 11] 4} {[6 14 7 15] 2}]"},
		"devices on one node":  {sockets, all, []int{1, 1}, "[{[4 12 5 13] 2} {[6 14 7 15] 2}]"},
		"some nodes unknown":   {sockets, all, []int{0, unknown, 0, 2}, "[{[0 8 1 9] 2} {[4 12 5 13] 2} {[2 10 3 11] 2} {[6 14 7 15] 2}]"},
		"node outside cpuset":  {sockets, []int{4, 5, 12}, []int{0, 1}, "[{[5] 1} {[4 12] 1}]"},
		"uneven cpuset":        {sockets, []int{3, 4, 5, 6}, noDevices(4), "[{[3] 1} {[4] 1} {[5] 1} {[6] 1}]"},
		"more than cores":      {sockets, []int{0, 4, 8, 12}, noDevices(3), "[{[0] 1} {[8] 1} {[4 12] 1}]"},
		"more than threads":    {sockets, []int{0, 8}, noDevices(4), "[{[0] 1} {[0] 1} {[8] 1} {[8] 1}]"},
		"alternating numbers":  {alternating, all[:4], noDevices(2), "[{[1 3] 2} {[0 2] 2}]"},
		"no sysfs":             {hidden, all[:4], []int{unknown, 0}, "[{[0 1] 2} {[2 3] 2}]"},
	} {
		assert.Equal(t, c.want, fmt.Sprint(place(c.machine.Cores(c.cpus), c.nodes)), name)
	}
}

func TestRanksWithoutDevicesLoadCoresEvenlyAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var cores []topo.Core
		for node, count := range rapid.SliceOfN(rapid.IntRange(1, 9), 1, 8).Draw(t, "cores of each node") {
			for range count {
				cores = append(cores, topo.Core{Node: node, CPUs: []int{len(cores)}})
			}
		}
		size := rapid.IntRange(1, 3*len(cores)).Draw(t, "ranks")
		var order []int
		load := map[int]int{}
		for _, s := range place(cores, slices.Repeat([]int{unknown}, size)) {
			require.NotEmpty(t, s.cpus)
			require.Len(t, s.cpus, s.cores)
			order = append(order, s.cpus...)
			for _, cpu := range s.cpus {
				load[cpu]++
			}
		}
		assert.IsNonDecreasing(t, order)
		assert.Equal(t, (size+len(cores)-1)/len(cores), slices.Max(slices.Collect(maps.Values(load))))
		if size >= len(cores) {
			assert.Len(t, load, len(cores))
		}
	})
}
