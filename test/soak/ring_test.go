//go:build cgo && gpu

package soak

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

const (
	ringSteps = 8
	poolBits  = 21
	poolBytes = 1 << poolBits // a source pool, and a destination pool after it
)

// ring passes scattered pieces to the next rank, which are either written or read.
type ring struct {
	name   string
	memory device.Span
	// meet returns when both neighbours have come as far, with their moves done.
	meet func(ctx context.Context, count uint64) error
	move func(ctx context.Context, op p2p.Op, peer int, pieces []rma.Piece) error
}

func (r *rank) neighbours() (previous, next int) {
	return (r.Rank + ranks - 1) % ranks, (r.Rank + 1) % ranks
}

func (r *rank) passAround(ctx context.Context, g ring) error {
	random, verifier := rand.New(rand.NewPCG(r.Seed, 2)), workload.NewVerifier(r.device)
	source, destination := g.memory.Slice(0, poolBytes), g.memory.Slice(poolBytes, poolBytes)
	previous, next := r.neighbours()
	for step := range uint64(ringSteps) {
		size := spread(random, poolBits-1)
		layout := workload.NewScatter(1+random.IntN(min(poolBytes/2/size, 500)), size)
		op, peer := pick(random, []p2p.Op{p2p.Write, p2p.Read}), next
		pieces := make([]rma.Piece, layout.Pieces())
		for i := range pieces {
			from, to := layout.Offsets(i)
			pieces[i] = (rma.Piece{LocalOffset: from, RemoteOffset: poolBytes + to, Len: size})
			if op == p2p.Read {
				pieces[i], peer = rma.Piece{LocalOffset: poolBytes + to, RemoteOffset: from, Len: size}, previous
			}
		}
		seed := func(rank int) uint64 { return step*ranks + uint64(rank) }
		if err := cmp.Or(verifier.LoadSource(layout, source, seed(r.Rank)), verifier.LoadDestination(layout, destination, seed(previous))); err != nil {
			return err
		}
		if err := g.meet(ctx, 2*step+1); err != nil {
			return err
		}
		if err := g.move(ctx, op, peer, pieces); err != nil {
			return err
		}
		if err := g.meet(ctx, 2*step+2); err != nil {
			return err
		}
		wrong, err := verifier.CountUndelivered(layout, destination, seed(previous))
		if err := r.checkData(fmt.Sprintf("%s: %s of %d pieces of %d", g.name, op, len(pieces), size), layout.PoolBytes(), wrong, err); err != nil {
			return err
		}
	}
	return nil
}

// oneSided leaves it to a signal to follow the puts before it.
func (r *rank) oneSided(ctx context.Context) (activity, error) {
	s, err := rma.Alloc(ctx, r.group, r.device, 2*poolBytes, rma.Options{Transport: r.Transport})
	if err != nil {
		return activity{}, err
	}
	r.opened = append(r.opened, s)
	previous, next := r.neighbours()
	g := ring{name: "rma", memory: s.Local()}
	g.meet = func(ctx context.Context, count uint64) error {
		return cmp.Or(
			s.PutSignal(ctx, next, rma.Piece{}, rma.Signal{Add: 1}, nil), s.PutSignal(ctx, previous, rma.Piece{}, rma.Signal{Add: 1}, nil),
			s.WaitValue(ctx, next, 0, count, nil), s.WaitValue(ctx, previous, 0, count, nil), s.FlushAll(ctx, nil)) // the source is written next
	}
	g.move = func(ctx context.Context, op p2p.Op, peer int, pieces []rma.Piece) error {
		if op == p2p.Read {
			return s.GetBatch(ctx, peer, pieces, nil)
		}
		return s.PutBatch(ctx, peer, pieces, nil)
	}
	return activity{func(ctx context.Context) error { return r.passAround(ctx, g) }, s.Abort}, nil
}

func (r *rank) transfers(ctx context.Context) (activity, error) {
	engine, pool, err := r.openEngine()
	if err := r.group.Vote(ctx, err); err != nil {
		return activity{}, err
	}
	blobs, err := r.group.AllGather(ctx, engine.Metadata())
	var peers [ranks]*p2p.Peer
	previous, next := r.neighbours()
	for _, rank := range []int{previous, next} {
		if err == nil {
			peers[rank], err = engine.AddPeer(blobs[rank])
		}
	}
	g := ring{name: "p2p", memory: pool.Span()}
	g.meet = func(ctx context.Context, count uint64) error {
		tag, none := p2p.Tagged(count), device.Span{}
		if err := cmp.Or(peers[next].Send(ctx, tag, none), peers[previous].Send(ctx, tag, none)); err != nil {
			return err
		}
		_, first := engine.Recv(ctx, peers[next], tag, none)
		_, second := engine.Recv(ctx, peers[previous], tag, none)
		return cmp.Or(first, second)
	}
	g.move = func(ctx context.Context, op p2p.Op, peer int, pieces []rma.Piece) error {
		key, err := peers[peer].Key("pool")
		if err != nil {
			return err
		}
		keyed := make([]p2p.Piece, len(pieces))
		for i, p := range pieces {
			keyed[i] = p2p.Piece{Local: pool, LocalOffset: p.LocalOffset, Remote: key, RemoteOffset: p.RemoteOffset, Len: p.Len}
		}
		if op == p2p.Read {
			return peers[peer].Read(ctx, keyed...)
		}
		return peers[peer].Write(ctx, keyed...)
	}
	return activity{func(ctx context.Context) error { return r.passAround(ctx, g) }, func(error) { r.close(engine) }}, err
}

// openEngine takes a kind of memory that differs from rank to rank.
func (r *rank) openEngine() (*p2p.Engine, *p2p.Region, error) {
	memory := device.SpanOf(make([]byte, 2*poolBytes))
	kinds := []device.MemoryKind{device.HostMemory, device.PinnedMemory, device.DeviceMemory, device.ShareableMemory}
	if kind := pick(rand.New(rand.NewPCG(r.Seed, uint64(3+r.Rank))), kinds); kind != device.HostMemory {
		buffer, err := r.device.Alloc(kind, memory.Len())
		if err != nil {
			return nil, nil, err
		}
		r.opened, memory = append(r.opened, buffer), buffer.Span()
	}
	engine, err := p2p.Open(p2p.Options{Transport: r.Transport})
	if err != nil {
		return nil, nil, err
	}
	r.opened = append(r.opened, engine)
	pool, err := engine.Register(memory, p2p.RegionOptions{Name: "pool", Access: p2p.ReadWrite})
	return engine, pool, err
}
