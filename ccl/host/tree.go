package host

import (
	"cmp"
	"context"
	"slices"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/sys"
)

const (
	// maxFlat is the most ranks that all read each other's slots in a round.
	maxFlat = 16
	radix   = 8
)

// tree is the way of a round among more ranks than that. Terms are merged on the way up, and the
// verdict comes down. Each NUMA node is a subtree, so one edge leaves it.
//
// The ranks are put in an order in which every subtree is a range that begins with its root.
type tree struct {
	root, parent int   // ranks; the root is its own parent
	children     []int // in that order
	positions    []int // in that order, by rank
	sizes        []int // of the subtrees, by rank
}

func newTree(nodes []int, rank int) *tree {
	order := make([]int, len(nodes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(nodes[a], nodes[b]) })
	t := &tree{root: order[0], positions: make([]int, len(nodes)), sizes: make([]int, len(nodes))}
	parents := make([]int, len(nodes))
	parents[t.root] = t.root
	var leaders []int
	for rest := order; len(rest) > 0; {
		size := slices.IndexFunc(rest, func(rank int) bool { return nodes[rank] != nodes[rest[0]] })
		if size < 0 {
			size = len(rest)
		}
		link(rest[:size], parents)
		leaders, rest = append(leaders, rest[0]), rest[size:]
	}
	link(leaders, parents)
	for position, member := range slices.Backward(order) {
		t.positions[member] = position
		t.sizes[member]++
		if member != t.root {
			t.sizes[parents[member]] += t.sizes[member]
		}
	}
	t.parent = parents[rank]
	t.children = slices.DeleteFunc(order[1:], func(member int) bool { return parents[member] != rank })
	return t
}

// link makes a k-nomial tree: a member's parent has its index, less the lowest digit that is not 0.
func link(members, parents []int) {
	for i := 1; i < len(members); i++ {
		unit := radix
		for i%unit == 0 {
			unit *= radix
		}
		parents[members[i]] = members[i-i%unit]
	}
}

// plantTree is collective. A rank that is not bound may leave its node later, which costs only time.
func (c *comm) plantTree(ctx context.Context) error {
	_, node := sys.CurrentCPU()
	all, err := c.config.Group.AllGather(ctx, []byte{byte(node)})
	if err != nil {
		return err
	}
	nodes := make([]int, len(all))
	for rank, node := range all {
		nodes[rank] = int(node[0])
	}
	c.tree = newTree(nodes, c.rank)
	return nil
}

// meetInTree is meet. A call is given for its first round, in which small inputs go up too.
func (c *comm) meetInTree(ctx context.Context, all terms, call *driver.Call) (terms, error) {
	t := c.tree
	c.round++
	c.order = c.nextOrder() // in every round, since packing uses the stages
	c.logCall()
	c.yielded = false
	for _, child := range t.children {
		theirs := c.posted(child)
		if err := c.await(ctx, child, &theirs.round); err != nil {
			return all, err
		}
		all = all.and(theirs.terms)
	}
	if call != nil && packs(call) && all.flags&(differs|noInline) == 0 && len(t.children) > 0 {
		c.pack(call, all)
	}
	if c.rank != t.root {
		own, above := c.posted(c.rank), &c.area(t.parent).verdict
		own.terms = all
		own.round.Store(c.round)
		c.wake(t.parent)
		if err := c.await(ctx, t.parent, &above.round); err != nil {
			return all, err
		}
		all = above.terms
	}
	verdict := &c.area(c.rank).verdict
	verdict.terms = all
	verdict.round.Store(c.round)
	for _, child := range t.children {
		c.wake(child)
	}
	return all, c.checkFailed()
}

// packs reports whether every rank's input has one size, and someone needs them all.
func packs(call *driver.Call) bool {
	return call.Kind.Reduces() || call.Kind == driver.AllGather || call.Kind == driver.Gather
}

// pack puts the inline inputs of this rank's subtree side by side on its stage, where many share a cache line.
// The root then reduces an all-reduce for all, in the order of the ranks.
func (c *comm) pack(call *driver.Call, all terms) {
	t, size, packed := c.tree, call.Send.Len(), c.stage(c.rank, c.order)[:0]
	packed = append(packed, bytesAt(c.inlineOf(c.rank, all.flags), size)...)
	for _, child := range t.children {
		if t.sizes[child] == 1 {
			packed = append(packed, bytesAt(c.inlineOf(child, all.flags), size)...)
		} else {
			packed = append(packed, c.stage(child, c.order)[:t.sizes[child]*size]...)
		}
	}
	if c.rank == t.root && call.Kind == driver.AllReduce {
		c.takeFactors(all)
		c.locatePacked(size)
		copy(c.sources, c.from)
		c.fold(call, append(c.targets[:0], c.packedResult()), size, 0)
	}
}

func (c *comm) locatePacked(size int) {
	for peer, position := range c.tree.positions {
		c.from[peer] = c.staged(c.tree.root, position*size)
	}
}

func (c *comm) packedResult() unsafe.Pointer { return c.staged(c.tree.root, inlineBudget) }
