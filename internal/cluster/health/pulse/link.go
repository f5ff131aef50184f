package pulse

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

var protocol = netconn.Protocol{Name: "pulse", Magic: [4]byte{'H', 'Y', 'P', 'U'}, Version: 2}

const (
	// maxFrame has room for the longest note in base 64. A frame stops growing at batchSize.
	maxFrame  = 2 * MaxNote
	batchSize = 64 << 10
)

// frame is what a link sends. One with no records is a heartbeat.
type frame struct {
	From    int      `json:"from"`
	Records []record `json:"records,omitempty"`
	// Last says that the sender has closed, and Ack that the receiver will forward all that it sent.
	Last bool `json:"last,omitempty"`
	Ack  bool `json:"ack,omitempty"`
}

// link is one connection, which works alike in both directions. It has one reading and one writing goroutine.
type link struct {
	pulse *Pulse
	conn  net.Conn
	peer  int

	wake    chan struct{}
	unsent  map[int]struct{} // under the pulse's lock
	writing atomic.Bool
}

func (p *Pulse) newLink(conn net.Conn, peer int) *link {
	return &link{pulse: p, conn: conn, peer: peer, wake: make(chan struct{}, 1), unsent: map[int]struct{}{}}
}

// dial runs a link to the rank until it ends, and reports whether there was one.
func (p *Pulse) dial(ctx context.Context, rank int) bool {
	dialling, cancel := p.withinSilence(ctx)
	conn, err := new(net.Dialer).DialContext(dialling, "tcp", p.addresses[rank].String())
	cancel()
	if err != nil {
		return false
	}
	l := p.newLink(conn, rank)
	defer l.close()
	if !l.handshake(ctx, func() error { return protocol.Prove(conn, []byte(p.config.Secret)) }) {
		return false
	}
	defer context.AfterFunc(p.alive, l.close)()
	if l.write(frame{}) != nil {
		return false
	}
	if _, err := l.read(); err != nil {
		return false
	}
	p.setReady()
	l.run()
	return true
}

func (p *Pulse) handle(_ context.Context, conn net.Conn) {
	l := p.newLink(conn, 0)
	defer l.close()
	ok := l.handshake(p.open, func() error {
		if err := protocol.Challenge(conn, []byte(p.config.Secret)); err != nil {
			return err
		}
		hello, err := l.read()
		l.peer = hello.From
		return err
	})
	if !ok || l.peer < 0 || l.peer >= p.config.Size {
		return
	}
	defer context.AfterFunc(p.alive, l.close)()
	// A rank that was counted lost counts the others lost too, and must not report that.
	if status, _ := p.Lookup(l.peer); status != Died && status != Silent && l.write(frame{}) == nil {
		l.run()
	}
}

// handshake runs the steps before this end's first frame, which ctx may cut short. After that
// frame, the peer would count a closed connection as this rank's death.
func (l *link) handshake(ctx context.Context, steps func() error) bool {
	ctx, cancel := l.pulse.withinSilence(ctx)
	defer cancel()
	return netconn.Within(ctx, l.close, steps) == nil
}

func (l *link) close() { _ = l.conn.Close() }

func (l *link) run() {
	p := l.pulse
	p.mu.Lock()
	p.links[l] = struct{}{}
	for _, r := range p.records {
		if r.Status != Alive || r.Version > 0 {
			l.queue(r.Rank)
		}
	}
	p.mu.Unlock()

	readDone := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() { l.writeLoop(readDone) })
	f, err := l.readLoop()
	if err != nil {
		l.close()
	}
	close(readDone)
	writer.Wait()

	p.mu.Lock()
	delete(p.links, l)
	p.acked[l.peer] = f.Ack
	open := p.open.Err() == nil
	p.mu.Unlock()
	switch {
	case !open:
	case err == nil:
		_ = l.write(frame{Ack: true}) // if this is lost, the peer tries another rank
	case errors.Is(err, os.ErrDeadlineExceeded):
		p.merge(nil, record{Rank: l.peer, Status: Silent})
	default:
		p.merge(nil, record{Rank: l.peer, Status: Died})
	}
}

// readLoop returns the frame that ends the link.
func (l *link) readLoop() (frame, error) {
	for {
		f, err := l.read()
		if err != nil {
			return frame{}, err
		}
		l.pulse.merge(l, f.Records...)
		if f.Last || f.Ack {
			return f, nil
		}
	}
}

// writeLoop returns no error, since readLoop gets the same one.
func (l *link) writeLoop(readDone <-chan struct{}) {
	beat := time.NewTicker(l.pulse.beat())
	defer beat.Stop()
	for {
		select {
		case <-l.wake:
		case <-beat.C:
		case <-l.pulse.open.Done():
		case <-readDone:
			if l.pulse.open.Err() == nil {
				return
			}
		}
		l.writing.Store(true)
		f := l.next()
		err := l.write(f)
		l.writing.Store(false)
		if err != nil || f.Last {
			return
		}
	}
}

func (l *link) queue(rank int) {
	l.unsent[rank] = struct{}{}
	wait.TrySend(l.wake, struct{}{})
}

func (l *link) next() (f frame) {
	const recordSize = 64
	p := l.pulse
	p.mu.Lock()
	defer p.mu.Unlock()
	size := 0
	for rank := range l.unsent {
		if size >= batchSize {
			l.queue(rank)
			return f
		}
		delete(l.unsent, rank)
		f.Records, size = append(f.Records, p.records[rank]), size+recordSize+len(p.records[rank].Note)
	}
	f.Last = p.open.Err() != nil
	return f
}

func (l *link) write(f frame) error {
	f.From = l.pulse.config.Rank
	return netconn.WriteRecord(l, f)
}

func (l *link) read() (frame, error) { return netconn.ReadRecord[frame](l, maxFrame) }

// Time that this process spends stopped, as all are when a scheduler suspends the job, does
// not count as a peer's silence. So the limit is split into heartbeat intervals, each
// timed anew, and a stop of any length uses up only one.
const beatsPerSilence = 4

func (p *Pulse) beat() time.Duration { return p.config.Silence / beatsPerSilence }

// withinSilence returns a context that also ends at the limit.
func (p *Pulse) withinSilence(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for range beatsPerSilence {
			select {
			case <-ctx.Done():
			case <-time.After(p.beat()):
			}
		}
	}()
	return ctx, cancel
}

// Read fails at the limit.
func (l *link) Read(buffer []byte) (int, error) {
	return l.withDeadlines(l.conn.SetReadDeadline, l.conn.Read, buffer)
}

// Write fails at the limit.
func (l *link) Write(data []byte) (int, error) {
	return l.withDeadlines(l.conn.SetWriteDeadline, l.conn.Write, data)
}

func (l *link) withDeadlines(setDeadline func(time.Time) error, move func([]byte) (int, error), data []byte) (moved int, err error) {
	for range beatsPerSilence {
		if err := setDeadline(time.Now().Add(l.pulse.beat())); err != nil {
			return moved, err
		}
		var n int
		n, err = move(data[moved:])
		moved += n
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return moved, err
}
