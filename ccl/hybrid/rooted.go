package hybrid

import (
	"context"
	"slices"

	"github.com/halyard/halyard/device"
)

// pattern is how a chunk of a Broadcast spreads from the root's island. A Reduce takes the same ways back.
type pattern uint8

const (
	// tree takes the fewest steps, but the root sends the chunk in each.
	tree pattern = iota
	// scattered gives each island a block, and has them all-gather. The root sends the chunk twice.
	scattered
	// chain passes the chunk through all islands in turn. Each sends it once, but it takes many chunks to keep them busy.
	chain
)

// patternFor returns the fastest for a chunk of a rooted call. The first is no chain, in which not all would hear from all.
func (c *comm) patternFor(k *chunk, width int) pattern {
	rounds := len(c.distances)
	switch {
	case rounds > 1 && !k.step.first && c.call.Count/width > len(c.islands):
		return chain
	case rounds > 2 && k.elements.len()*c.size/k.rails > longestDoubled:
		return scattered
	default:
		return tree
	}
}

// place returns how far this island comes after the root's.
func (t *team) place() int { return t.wrap(t.ownIsland - t.step.root) }

func (t *team) giveAllToRoot(count int) {
	for island := range t.extents {
		t.extents[island] = extent{}
		if island > t.step.root {
			t.extents[island].from = count
		}
		if island >= t.step.root {
			t.extents[island].to = count
		}
	}
}

// subtree returns the places whose blocks pass through this island in a scatter, and how far
// before it the island is that they come from. In each round, an island passes on the far half of what it holds.
func (t *team) subtree() (places extent, parent int) {
	places = extent{0, len(t.islands)}
	for _, kept := range t.distances {
		switch middle := min(places.from+kept, places.to); {
		case places.from == t.place():
			return places, parent
		case t.place() >= middle:
			places.from, parent = middle, kept
		default:
			places.to = middle
		}
	}
	return places, parent
}

// edge is a message of a scatter: the blocks at some distances from this island, and that of the other end.
type edge struct {
	peer   int
	blocks extent
}

// scatterEdges lists this island's messages in a scatter, in order. Only the one with its parent has a peer before it.
func (t *team) scatterEdges() []edge {
	places, parent := t.subtree()
	held := places.len()
	t.edges = t.edges[:0]
	if parent > 0 {
		t.edges = append(t.edges, edge{-parent, extent{0, held}})
	}
	for _, kept := range t.distances {
		if held > kept {
			t.edges, held = append(t.edges, edge{kept, extent{kept, held}}), kept
		}
	}
	return t.edges
}

func (t *team) broadcast(ctx context.Context) error {
	s, all := t.step, blocks{span: t.step.out, size: 1}
	switch s.pattern {
	case tree:
		t.giveAllToRoot(s.out.Len())
	case scattered:
		t.divideEvenly(s.out.Len())
		for _, e := range t.scatterEdges() {
			t.postBlocks(t.part(e.peer, e.peer > 0), all, e.blocks)
			if err := t.network.Wait(ctx); err != nil {
				return err
			}
		}
	default:
		return t.broadcastAlongChain(ctx)
	}
	return t.gatherBlocks(ctx, all, s.root)
}

func (t *team) broadcastAlongChain(ctx context.Context) error {
	if t.place() > 0 {
		t.receive(-1, t.step.out, device.Span{})
		if err := t.network.Wait(ctx); err != nil {
			return err
		}
	}
	if t.place() < len(t.islands)-1 {
		t.send(1, t.step.out)
	}
	return t.network.Wait(ctx)
}

func (t *team) reduce(ctx context.Context) error {
	s := t.step
	own, err := t.load(ctx, s.pattern != scattered) // an agreement would stall a chain, and double a tree's steps
	switch {
	case err != nil:
		return err
	case s.pattern == tree:
		t.giveAllToRoot(s.count)
		return t.reduceToOutput(ctx, own, s.out)
	case s.pattern == scattered:
		return t.reduceScattered(ctx, own)
	default:
		return t.reduceAlongChain(ctx, own.span)
	}
}

func (t *team) reduceScattered(ctx context.Context, own blocks) error {
	results := blocks{span: t.sums[1], size: t.step.dataType.Size()}
	if t.place() == 0 {
		results.span = t.step.out
	}
	t.divideEvenly(t.step.count)
	if err := t.reduceToOutput(ctx, own, t.ownBlock(results)); err != nil {
		return err
	}
	for _, e := range slices.Backward(t.scatterEdges()) {
		t.postBlocks(t.part(e.peer, e.peer < 0), results, e.blocks)
		if err := t.network.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *team) reduceAlongChain(ctx context.Context, sums device.Span) error {
	if own := sums; t.place() < len(t.islands)-1 {
		sums = t.sums[0].Slice(0, own.Len())
		t.receive(1, sums, own)
		if err := t.network.Wait(ctx); err != nil {
			return err
		}
	}
	if t.place() == 0 {
		t.store(t.step.out, sums)
		return nil
	}
	t.send(-1, sums)
	return t.network.Wait(ctx)
}
