package p2p

import (
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// The initiator's side of a key over scattered ranges. Frames carry the key's own offsets, which
// the owner resolves. On a direct path the transport has the memory around the ranges, and
// pieces are cut at their borders here.

// enterRemote is Enter up to end, in the key's offsets.
func enterRemote(remote transport.RemoteMemory, scatter *wire.Scatter, write bool, end int) error {
	if scatter == nil {
		return remote.Enter(write, end)
	}
	if err := transport.Check(scatter.Len(), false, false, 0, uint64(end)); err != nil {
		return err
	}
	return remote.Enter(write, scatter.Extent())
}

// locate returns where the cursor is in its pair's remote memory, and how many bytes of its piece lie together there.
func (pl *plan) locate(at cursor) (place, size int) {
	p := &pl.pieces[at.piece]
	place, room := pl.pairs[p.pair].scatter.Locate(p.remote + at.bytes)
	return place, min(room, p.size-at.bytes)
}

// copies estimates how many copies the pieces take on a direct path.
func (pl *plan) copies() int {
	count := len(pl.pieces)
	for i := range pl.pairs {
		if p := &pl.pairs[i]; p.scatter != nil {
			count = max(count, p.size/(p.scatter.Len()/p.scatter.Count()))
		}
	}
	return count
}

// hasCopyUnder reports whether one of the pair's copies on a direct path is that short.
func (pl *plan) hasCopyUnder(pair, shortest int) bool {
	for at := (cursor{}); at.piece < len(pl.pieces); {
		_, size := pl.locate(at)
		if pl.cut(&at, size).pair == pair && size < shortest {
			return true
		}
	}
	return false
}

// placeSignal returns where the signal at a key's offset lies in the memory.
func placeSignal(scatter *wire.Scatter, offset int) (int, error) {
	place, room := scatter.Locate(offset)
	if room < signalSize {
		return 0, invalid("the signal at offset %d crosses from one of the grant's ranges into the next", offset)
	}
	return place, nil
}
