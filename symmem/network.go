package symmem

import (
	"context"
	"encoding/binary"
	"strconv"
	"sync"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/health/board"
)

// The notes of a rank, beside one for each channel.
const (
	leftNote     = "left"
	informedNote = "informed" // of the failure
)

// informTime is how long an abort waits for a rank that may be suspended.
const informTime = time.Second

// network joins the pads of ranks on several machines. Each rank has a pad of its own, in its host's
// memory, which every device can write to but no other CPU. So streams store their signals there,
// while the host's signals, departures and failures travel as notes of the health service. Neither
// sending those nor releasing a stream takes a driver's call, which a waiting stream could hold up.
//
// In its own pad, a rank's signals to others are copies that show how far its streams have come.
//
// sendMu and receiveMu are never held together. Each follows the Memory's locks, and precedes the health service's.
type network struct {
	pad   *pad
	rank  int
	board *board.Board
	view  *health.View
	names []string // of the channels' notes

	sendMu sync.Mutex
	sent   []hostSignal // by channel and receiver

	receiveMu sync.Mutex
	seen      uint64       // the view's changes that have been read
	received  []hostSignal // by channel and sender

	// stores counts the CPU's stores to the pad. Waits sleep here, since the kernel may refuse a futex in a driver's mapping.
	stores                wait.Counter
	acknowledge, informed sync.Once
}

// hostSignal is the latest total that the host has sent, and the latest before it that a stream has
// stored. A note may come after a stream has stored a later total, so it replaces only what it follows.
type hostSignal struct{ follows, total uint64 }

const hostSignalSize = 16

func newNetwork(p *pad, b *board.Board) *network {
	n := &network{pad: p, rank: b.View().Rank(), board: b, view: b.View()}
	for channel := range p.channels + 1 {
		n.names = append(n.names, strconv.Itoa(channel))
	}
	n.sent, n.received = make([]hostSignal, len(n.names)*p.ranks), make([]hostSignal, len(n.names)*p.ranks)
	return n
}

// store is a signal of the host's.
func (n *network) store(peer, channel int, total uint64) {
	n.sendMu.Lock()
	defer n.sendMu.Unlock()
	signal, all := n.pad.signal(peer, n.rank, channel), n.sent[channel*n.pad.ranks:][:n.pad.ranks]
	if last := signal.Load(); last != all[peer].total {
		all[peer].follows = last
	}
	all[peer].total = total
	if channel < n.pad.channels || peer == n.pad.ranks-1 { // a barrier signals each rank in turn, and needs one note
		note := make([]byte, 0, hostSignalSize*len(all))
		for _, s := range all {
			note = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(note, s.follows), s.total)
		}
		n.view.Post(n.names[channel], note)
	}
	signal.Store(total)
	n.stores.Increment()
}

// receive brings the pad up to date with the notes.
func (n *network) receive() {
	n.acknowledgeFailure()
	n.receiveMu.Lock()
	defer n.receiveMu.Unlock()
	changes := n.view.Changes()
	if changes == n.seen {
		return
	}
	n.seen = changes
	for _, peer := range n.view.Suspects() {
		if peer == n.rank {
			continue
		}
		left := n.view.Note(peer, leftNote) != nil // first, since its signals came before
		for channel := range n.names {
			n.receiveSignal(peer, channel)
		}
		if left {
			n.pad.member(peer).left.Store(1)
		}
	}
	n.stores.Increment()
}

func (n *network) receiveSignal(peer, channel int) {
	note := n.view.Note(peer, n.names[channel])
	if len(note) != hostSignalSize*n.pad.ranks {
		return
	}
	note = note[hostSignalSize*n.rank:]
	next, last := hostSignal{binary.LittleEndian.Uint64(note), binary.LittleEndian.Uint64(note[8:])}, &n.received[channel*n.pad.ranks+peer]
	if next == *last {
		return
	}
	if signal := n.pad.signal(n.rank, peer, channel); !signal.CompareAndSwap(next.follows, next.total) {
		signal.CompareAndSwap(last.total, next.total)
	}
	*last = next
}

func (n *network) sleep(w awaited, limit time.Duration) {
	next := n.stores.Load() + 1
	if !wait.Reached(n.pad.signal(n.rank, w.first, w.channel).Load(), w.total) {
		n.stores.Sleep(next, limit)
	}
}

// fail returns when all ranks know, since the caller may be a failed stream that goes on to signal.
func (n *network) fail(cause error) {
	n.board.Abort(cause)
	n.acknowledgeFailure()
	n.informed.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), informTime)
		defer cancel()
		_ = n.view.Await(ctx, n.allInformed) // the failure stands either way
	})
}

func (n *network) acknowledgeFailure() {
	if n.board.Err() != nil {
		n.acknowledge.Do(func() { n.view.Post(informedNote, []byte{1}) })
	}
}

// allInformed reports whether every rank that may still wait knows of the failure. Until then no stream
// is released: its later signals are faster than the news, and would pass for success.
func (n *network) allInformed() bool {
	for rank := range n.pad.ranks {
		if n.view.Status(rank) == health.Alive && n.view.Note(rank, informedNote) == nil && n.view.Note(rank, leftNote) == nil {
			return false
		}
	}
	return true
}
