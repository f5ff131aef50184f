package rma

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/inline"
	"github.com/halyard/halyard/p2p"
)

// maxInFlight is how many operations with one peer may be incomplete before a post waits.
const maxInFlight = 256

// routedPeer is a rank that package p2p reaches. That keeps no order between transfers,
// so a signal travels with its data only if no earlier data is in flight. Otherwise it
// is held back until all that, and its own, has landed.
type routedPeer struct {
	segment *Segment
	rank    int
	onCPUs  bool // both ranks' CPUs can reach their parts

	mu sync.Mutex
	// The rest is set up at the first use.
	link               *p2p.Peer
	dataKey, signalKey p2p.Key
	inline             inline.Writer
	writers            []writer // by channel
	pieces             []p2p.Piece
	follow             func()

	// Operations are numbered from 0. Those before delivered have moved their data and sent
	// their signals, and those before retired are complete.
	ring              []operation
	spare             []*p2p.Transfer
	issued, delivered uint64
	inlineFrom        uint64 // no operation from there on has a transfer
	retired           atomic.Uint64
	held              int // signals
	following         bool
	err               error
}

type operation struct {
	transfer *p2p.Transfer
	inline   uint64     // the number of the inline write that it is, if it has no transfer
	moving   bool       // the transfer has data
	held     p2p.Signal // that is still to be sent
	counted  bool       // it came from the host
}

// writer is the stream whose signals on a channel are pending, if any are.
type writer struct {
	stream  *device.Stream
	pending int
}

// open makes no connection. The caller holds mu.
func (r *routedPeer) open() error {
	if r.link != nil {
		return nil
	}
	s := r.segment
	link, err := s.network.mesh.Peer(r.rank)
	if err != nil {
		return err
	}
	if err := link.Err(); err != nil {
		return err // one that was lost before we knew its keys never learns them
	}
	keys := link.Keys()
	r.link = link
	r.dataKey, r.signalKey = keys[dataRegion], keys[signalRegion]
	r.inline = inline.Open(link, dataRegion, signalRegion)
	r.ring, r.follow = make([]operation, maxInFlight), r.followUp
	return nil
}

func (r *routedPeer) connect(ctx context.Context) (p2p.Transport, error) {
	r.mu.Lock()
	err := r.open()
	r.mu.Unlock()
	if err == nil {
		err = r.link.Connect(ctx)
	}
	if err != nil {
		return "", err
	}
	transport, _ := r.link.Transport()
	return transport, nil
}

func (r *routedPeer) at(number uint64) *operation { return &r.ring[number%maxInFlight] }

// post starts an operation from the host, or for a stream that has come to it. It is
// complete once retired has reached the number returned.
func (r *routedPeer) post(ctx context.Context, local *p2p.Region, op p2p.Op, pieces []Piece, signal Signal, stream *device.Stream) (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.open()
	if err == nil {
		err = r.advance()
	}
	for err == nil && r.issued-r.retired.Load() == maxInFlight {
		err = r.step(ctx, r.retired.Load())
	}
	if err == nil {
		err = r.checkWriter(signal, stream)
	}
	if err == nil && stream == nil && r.writeInline(pieces, signal) {
		return r.issued, nil
	}
	if err == nil {
		err = r.start(local, op, pieces, signal, stream == nil)
	}
	return r.issued, err
}

// writeInline is for a short put with a signal, which is often answered: a reply would delay that.
// Inline writes keep their order, so only transfers have to be delivered first.
func (r *routedPeer) writeInline(pieces []Piece, signal Signal) bool {
	if signal.Add == 0 || !r.onCPUs || r.delivered < r.inlineFrom {
		return false
	}
	s, p := r.segment, pieces[0]
	data := unsafe.Slice((*byte)(s.Local().UnsafePointer()), s.Local().Len())[p.LocalOffset:][:p.Len]
	number := r.inline.Write(data, p.RemoteOffset, s.signalOffset(s.rank, signal.Channel), signal.Add)
	if number != 0 {
		r.issue(operation{inline: number, moving: true, counted: true})
	}
	return number != 0
}

func (r *routedPeer) issue(o operation) {
	*r.at(r.issued) = o
	r.issued++
	if o.counted {
		r.segment.peers[r.rank].posted.Add(1)
	}
}

func (r *routedPeer) start(local *p2p.Region, op p2p.Op, pieces []Piece, signal Signal, counted bool) (err error) {
	s := r.segment
	r.pieces = slices.Grow(r.pieces[:0], len(pieces))
	for _, p := range pieces {
		if p.Len > 0 {
			r.pieces = append(r.pieces, p2p.Piece{Local: local, LocalOffset: p.LocalOffset, Remote: r.dataKey, RemoteOffset: p.RemoteOffset, Len: p.Len})
		}
	}
	o := operation{moving: len(r.pieces) > 0, counted: counted}
	if last := len(r.spare) - 1; last >= 0 {
		o.transfer, r.spare = r.spare[last], r.spare[:last]
		err = o.transfer.Reset(op, r.pieces)
	} else {
		o.transfer, err = r.link.Prepare(op, r.pieces)
	}
	if err != nil {
		return err
	}
	var options p2p.PostOptions
	if signal.Add != 0 {
		options.Signal = p2p.Signal{Key: r.signalKey, Offset: s.signalOffset(s.rank, signal.Channel), Add: signal.Add}
		if r.delivered < r.issued {
			o.held, options.Signal = options.Signal, p2p.Signal{}
		} else {
			options.Lazy = counted // a signal is often answered; a stream waits at once
		}
	}
	if o.moving || o.held.Add == 0 {
		if err := o.transfer.Post(options); err != nil {
			return err
		}
	}
	r.issue(o)
	r.inlineFrom = r.issued
	if o.held.Add != 0 {
		r.held++
		if !r.following {
			r.following = true
			s.network.workers.Add(1)
			go r.follow()
		}
	}
	return nil
}

// advance sends the signals that are due and retires what is complete. Once it has
// failed it always does. The caller holds mu.
func (r *routedPeer) advance() error {
	for r.err == nil && r.delivered < r.issued && r.advanceOne(r.at(r.delivered)) {
		r.delivered++
	}
	for r.err == nil && r.retired.Load() < r.delivered {
		o := r.at(r.retired.Load())
		if !r.succeeded(o) {
			break
		}
		if o.transfer != nil {
			r.spare = append(r.spare, o.transfer)
		}
		r.retired.Add(1)
		if o.counted {
			r.segment.peers[r.rank].completed.Add(1)
		}
	}
	return r.err
}

// advanceOne need not wait for earlier signals: whichever arrives first, the data of both is there.
func (r *routedPeer) advanceOne(o *operation) bool {
	if o.moving && !r.succeeded(o) {
		return false
	}
	if o.held.Add != 0 {
		r.err = o.transfer.Reset(p2p.Write, nil)
		if r.err == nil {
			r.err = o.transfer.Post(p2p.PostOptions{Signal: o.held})
		}
		r.held--
	}
	return r.err == nil
}

func (r *routedPeer) succeeded(o *operation) (done bool) {
	if o.transfer == nil {
		done, r.err = r.inline.Landed(o.inline)
	} else {
		done, r.err = o.transfer.Done()
	}
	return done && r.err == nil
}

// step releases mu until an operation's write or transfer has finished, and then advances.
func (r *routedPeer) step(ctx context.Context, number uint64) error {
	o := *r.at(number)
	r.mu.Unlock()
	if o.transfer == nil {
		r.inline.Await(ctx, o.inline)
	} else {
		_ = o.transfer.Wait(ctx) // it may serve another operation by now, so only advance can tell
	}
	r.mu.Lock()
	if err := r.advance(); err != nil {
		return err
	}
	return ctx.Err()
}

// followUp sends held signals while the caller does other things. It leaves a failure to the watcher.
func (r *routedPeer) followUp() {
	defer r.segment.network.workers.Done()
	r.mu.Lock()
	defer r.mu.Unlock()
	for err := r.advance(); err == nil && r.held > 0; {
		err = r.step(r.segment.alive, r.delivered)
	}
	r.following = false
}

// progress is advance for a caller that will look again.
func (r *routedPeer) progress() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inline != nil {
		r.inline.Ask()
	}
	return r.advance()
}

// await returns when advance has brought a count to the target, which has been posted.
func (r *routedPeer) await(ctx context.Context, count *atomic.Uint64, target uint64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.advance()
	for err == nil && count.Load() < target {
		err = r.step(ctx, r.retired.Load())
	}
	return err
}

// checkWriter keeps a signal from overtaking one that is queued on another stream. The caller holds mu.
func (r *routedPeer) checkWriter(signal Signal, stream *device.Stream) error {
	if signal.Add == 0 || r.writers == nil {
		return nil
	}
	if w := r.writers[signal.Channel]; w.pending > 0 && w.stream != stream {
		return errSignalPending(r.rank)
	}
	return nil
}

// claimWriter notes a signal that is queued on a stream, until releaseWriter.
func (r *routedPeer) claimWriter(signal Signal, stream *device.Stream) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.checkWriter(signal, stream); err != nil || signal.Add == 0 {
		return err
	}
	if r.writers == nil {
		r.writers = make([]writer, r.segment.channels)
	}
	r.writers[signal.Channel] = writer{stream, r.writers[signal.Channel].pending + 1}
	return nil
}

func (r *routedPeer) releaseWriter(signal Signal) {
	if signal.Add != 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.writers[signal.Channel].pending--
	}
}
