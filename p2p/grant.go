package p2p

import (
	"cmp"
	"context"
)

// Grant is one peer's access to a part of a region, for as long as one request needs it.
type Grant struct{ accessKey accessKey }

// Grant lets the peer reach length bytes from offset on, through the grant's own key,
// whose offsets count from there. A read-only region gives only read-only grants.
func (r *Region) Grant(to *Peer, offset, length int, access Access) (*Grant, error) {
	g := new(Grant)
	if err := r.grant(&g.accessKey, to, offset, length, access); err != nil {
		return nil, wrap("Grant", err)
	}
	return g, nil
}

func (r *Region) grant(p *accessKey, to *Peer, offset, length int, access Access) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	p.span = r.span.Slice(offset, length)
	switch err := cmp.Or(r.local.Err(), r.engine.checkPeer(to), p.span.Err()); {
	case err != nil:
		return err
	case access != ReadOnly && access != ReadWrite:
		return invalid("a grant is read-only or read-write")
	case access == ReadWrite && r.access == ReadOnly:
		return invalid("the region is read-only")
	}
	p.region, p.offset = r, offset
	p.only = to.id
	r.accessKeys[p] = struct{}{}
	r.engine.issue(p, access == ReadWrite)
	return nil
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
