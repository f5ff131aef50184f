package pulse

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/cluster/netconn"
)

var protocol = netconn.Protocol{Name: "pulse", Magic: [4]byte{'H', 'Y', 'P', 'U'}, Version: 1}

const (
	// maxFrame has room for the longest note in base 64. A frame stops growing at batchSize.
	maxFrame  = 2 * MaxNote
	batchSize = 64 << 10
)

// frame is one line of JSON. One with no records is a heartbeat.
type frame struct {
	From    int      `json:"from"`
	Records []record `json:"records,omitempty"`
	// Last says that the sender has closed, and Taken answers that all it sent will be passed on.
	Last  bool `json:"last,omitempty"`
	Taken bool `json:"taken,omitempty"`
}

// link is one connection, which works alike in both directions.
type link struct {
	pulse   *Pulse
	conn    net.Conn
	limited io.LimitedReader
	decoder *json.Decoder
	peer    int

	wake    chan struct{}
	unsent  map[int]struct{} // under the pulse's lock
	writing atomic.Bool
}

func (p *Pulse) newLink(conn net.Conn, peer int) *link {
	l := &link{pulse: p, conn: conn, peer: peer, wake: make(chan struct{}, 1), unsent: map[int]struct{}{}}
	l.limited.R = l
	l.decoder = json.NewDecoder(&l.limited)
	return l
}

// dial runs a link to the rank until it ends, and reports whether there was one.
func (p *Pulse) dial(ctx context.Context, rank int) bool {
	dialling, cancel := p.withinSilence(ctx)
	conn, err := new(net.Dialer).DialContext(dialling, "tcp", p.addresses[rank].String())
	if cancel(); err != nil {
		return false
	}
	l := p.newLink(conn, rank)
	defer l.hangUp()
	if !l.greet(ctx, func() error { return protocol.Prove(conn, []byte(p.config.Secret)) }) {
		return false
	}
	defer context.AfterFunc(p.alive, l.hangUp)()
	if l.write(frame{}) != nil {
		return false
	}
	if _, err := l.read(); err != nil {
		return false
	}
	p.place()
	l.run()
	return true
}

func (p *Pulse) answer(conn net.Conn) {
	l := p.newLink(conn, 0)
	defer l.hangUp()
	greeted := l.greet(p.open, func() error {
		if err := protocol.Challenge(conn, []byte(p.config.Secret)); err != nil {
			return err
		}
		hello, err := l.read()
		l.peer = hello.From
		return err
	})
	if !greeted || l.peer < 0 || l.peer >= p.config.Size {
		return
	}
	defer context.AfterFunc(p.alive, l.hangUp)()
	// A rank that comes back takes the others for lost, and would spread that.
	if fate, _ := p.Look(l.peer); fate != Died && fate != Silent && l.write(frame{}) == nil {
		l.run()
	}
}

// greet runs the steps before our first frame, which ctx may cut short. After that
// frame, the peer would take a hang-up for our death.
func (l *link) greet(ctx context.Context, steps func() error) bool {
	ctx, cancel := l.pulse.withinSilence(ctx)
	defer cancel()
	stop := context.AfterFunc(ctx, l.hangUp)
	err := steps()
	return stop() && err == nil
}

func (l *link) hangUp() { _ = l.conn.Close() }

func (l *link) run() {
	p := l.pulse
	p.mu.Lock()
	p.links[l] = struct{}{}
	for _, r := range p.records {
		if r.Fate != There || r.Version > 0 {
			l.queue(r.Rank)
		}
	}
	p.mu.Unlock()

	heard := make(chan struct{})
	var speaker sync.WaitGroup
	speaker.Go(func() { l.speak(heard) })
	f, err := l.listen()
	if err != nil {
		l.hangUp()
	}
	close(heard)
	speaker.Wait()

	p.mu.Lock()
	delete(p.links, l)
	p.heirs[l.peer] = f.Taken
	open := p.open.Err() == nil
	p.mu.Unlock()
	switch {
	case !open:
	case err == nil:
		_ = l.write(frame{Taken: true}) // if this is lost, the peer tries another rank
	case errors.Is(err, os.ErrDeadlineExceeded):
		p.learn(nil, record{Rank: l.peer, Fate: Silent})
	default:
		p.learn(nil, record{Rank: l.peer, Fate: Died})
	}
}

// listen returns the frame that ends the link.
func (l *link) listen() (frame, error) {
	for {
		f, err := l.read()
		if err != nil {
			return frame{}, err
		}
		if l.pulse.learn(l, f.Records...); f.Last || f.Taken {
			return f, nil
		}
	}
}

// speak leaves a failure to the listener, which meets it too.
func (l *link) speak(heard <-chan struct{}) {
	beat := time.NewTicker(l.pulse.beat())
	defer beat.Stop()
	for {
		select {
		case <-l.wake:
		case <-beat.C:
		case <-l.pulse.open.Done():
		case <-heard:
			if l.pulse.open.Err() == nil {
				return
			}
		}
		l.writing.Store(true)
		f := l.next()
		err := l.write(f)
		if l.writing.Store(false); err != nil || f.Last {
			return
		}
	}
}

func (l *link) queue(rank int) {
	l.unsent[rank] = struct{}{}
	select {
	case l.wake <- struct{}{}:
	default:
	}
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
	return json.NewEncoder(l).Encode(f)
}

func (l *link) read() (f frame, err error) {
	l.limited.N = maxFrame
	err = l.decoder.Decode(&f)
	return f, err
}
