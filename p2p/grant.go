package p2p

import (
	"cmp"
	"context"
	"math/bits"
	"slices"

	"github.com/halyard/halyard/p2p/internal/wire"
)

// MaxGrantRanges is the most ranges in one grant.
const MaxGrantRanges = wire.MaxScattered

// Range is Len bytes of a region, from Offset on.
type Range struct{ Offset, Len int }

// Grant is one peer's access to parts of a region, for as long as one request needs it.
type Grant struct{ accessKey accessKey }

// Grant lets the peer reach length bytes from offset on, through the grant's own key,
// whose offsets count from there. A read-only region gives only read-only grants.
func (r *Region) Grant(to *Peer, offset, length int, access Access) (*Grant, error) {
	g, err := r.grant(to, []Range{{offset, length}}, access)
	return g, wrap("Grant", err)
}

// GrantRanges is [Region.Grant] for scattered ranges, such as the pages of one request. The key's
// offsets count through them back to back, in the order given, and a piece may cross from one
// into the next. They may overlap only in a read-only grant. It keeps no reference to the slice.
func (r *Region) GrantRanges(to *Peer, ranges []Range, access Access) (*Grant, error) {
	g, err := r.grant(to, ranges, access)
	return g, wrap("GrantRanges", err)
}

func (r *Region) grant(to *Peer, ranges []Range, access Access) (*Grant, error) {
	around, err := r.checkRanges(ranges, access)
	if err != nil {
		return nil, cmp.Or(r.local.Err(), err)
	}
	g := new(Grant)
	p := &g.accessKey
	p.region, p.offset = r, around.Offset
	p.span, p.scatter = r.span.Slice(around.Offset, around.Len), scatterOf(ranges, around.Offset)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := cmp.Or(r.local.Err(), r.engine.checkPeer(to), p.span.Err()); err != nil {
		return nil, err
	}
	p.only = to.id
	r.accessKeys[p] = struct{}{}
	r.engine.issue(p, access == ReadWrite)
	return g, nil
}

// checkRanges returns the least range that contains all their bytes.
func (r *Region) checkRanges(ranges []Range, access Access) (around Range, err error) {
	switch {
	case access != ReadOnly && access != ReadWrite:
		return around, invalid("a grant is read-only or read-write")
	case access == ReadWrite && r.access == ReadOnly:
		return around, invalid("the region is read-only")
	case len(ranges) > MaxGrantRanges:
		return around, invalid("%d ranges are over the limit of %d for one grant", len(ranges), MaxGrantRanges)
	}
	size := r.span.Len()
	first, end := size, 0
	total := 0
	for i, part := range ranges {
		switch {
		case part.Offset < 0 || part.Len < 0 || part.Offset > size-part.Len:
			return around, invalid("range %d: %d bytes at offset %d are outside the region of %d", i, part.Len, part.Offset, size)
		case part.Len > wire.MaxSize-total:
			return around, invalid("the ranges are more than any memory")
		case part.Len > 0:
			first, end = min(first, part.Offset), max(end, part.Offset+part.Len)
			total += part.Len
		}
	}
	if access == ReadWrite && len(ranges) > 1 {
		err = checkDisjoint(ranges)
	}
	return Range{min(first, end), max(end-first, 0)}, err
}

func checkDisjoint(ranges []Range) error {
	sorted := sortByOffset(slices.DeleteFunc(slices.Clone(ranges), func(part Range) bool { return part.Len == 0 }))
	for i := 1; i < len(sorted); i++ {
		if a, b := sorted[i-1], sorted[i]; a.Offset+a.Len > b.Offset {
			return invalid("the ranges of %d bytes at offset %d and of %d at %d overlap, which they may only in a read-only grant", a.Len, a.Offset, b.Len, b.Offset)
		}
	}
	return nil
}

// sortByOffset overwrites the slice. It is a radix sort, since comparing took most of a grant's time.
func sortByOffset(ranges []Range) []Range {
	used := 0
	for _, part := range ranges {
		used |= part.Offset
	}
	spare := make([]Range, len(ranges))
	for shift := bits.TrailingZeros(uint(used)); used>>shift != 0; shift += 8 {
		var next [256]int
		for _, part := range ranges {
			next[byte(part.Offset>>shift)]++
		}
		at := 0
		for digit, count := range &next {
			next[digit], at = at, at+count
		}
		for _, part := range ranges {
			place := &next[byte(part.Offset>>shift)]
			spare[*place] = part
			*place++
		}
		ranges, spare = spare, ranges
	}
	return ranges
}

// scatterOf returns nil for ranges that make up one.
func scatterOf(ranges []Range, base int) *wire.Scatter {
	scatter := wire.NewScatter(len(ranges))
	for _, part := range ranges {
		scatter.Add(part.Offset-base, part.Len)
	}
	if scatter.Count() <= 1 {
		return nil
	}
	return scatter
}

// Key returns the key for the peer to use. No other engine can.
func (g *Grant) Key() Key { return Key{g.accessKey.key} }

// Revoke refuses the key at once. It returns nil when no transfer through it can touch
// the memory any more, which may then be reused. If ctx ends first, as it will while a
// suspended peer is in the middle of a direct copy, the error is [errs.ErrBusy] and
// Revoke may be tried again.
func (g *Grant) Revoke(ctx context.Context) error {
	return wrap("Revoke", awaitQuiet(ctx, func() error { return g.accessKey.region.reclaimKey(&g.accessKey) }))
}

// Close is Revoke for at most [Options.CloseTimeout].
func (g *Grant) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), g.accessKey.region.engine.options.CloseTimeout)
	defer cancel()
	return g.Revoke(ctx)
}
