package acme

import (
	"context"
	"encoding/gob"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/job"
)

// link is a socket to one rank and another from it. What arrives is read at once and
// kept, so a send never waits for its receive.
type link struct {
	peer    int
	in, out net.Conn

	sending sync.Mutex
	encoder *gob.Encoder

	mu      sync.Mutex
	inbox   [][]byte
	arrival chan struct{}
	silent  chan struct{} // closed when no more will arrive
}

// message is data, or else the last on its link.
type message struct {
	Data     []byte
	Last     bool
	Failure  string // empty if the rank leaves in good order
	PeerLost bool
}

// connect has every rank offer a socket to each in turn. A step that fails carries its
// error into the exchange, so that all ranks return it.
func connect(ctx context.Context, group *job.Group) (links []*link, err error) {
	for peer := range group.Size() {
		links = append(links, &link{peer: peer, arrival: make(chan struct{}, 1), silent: make(chan struct{})})
	}
	var failure error
	for _, from := range links {
		var offer *os.File
		if failure == nil {
			from.in, offer, failure = socketPair()
		}
		parcels, err := group.Exchange(ctx, "acme: sockets", job.Parcel{File: offer}, failure)
		failure = errors.Join(err, offer.Close())
		for to, parcel := range parcels {
			if from.peer == group.Rank() && failure == nil {
				links[to].out, failure = net.FileConn(parcel.File)
				links[to].encoder = gob.NewEncoder(links[to].out)
			}
			failure = errors.Join(failure, parcel.File.Close())
		}
		if err != nil {
			return nil, errors.Join(err, closeAll(links))
		}
	}
	if err := group.Vote(ctx, failure); err != nil {
		return nil, errors.Join(err, closeAll(links))
	}
	return links, nil
}

func socketPair() (near net.Conn, far *os.File, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(pair[0]), "socket")
	near, err = net.FileConn(file)
	return near, os.NewFile(uintptr(pair[1]), "socket"), errors.Join(err, file.Close())
}

func closeAll(links []*link) (err error) {
	for _, l := range links {
		for _, socket := range []net.Conn{l.in, l.out} {
			if socket != nil {
				err = errors.Join(err, socket.Close())
			}
		}
	}
	return err
}

// listen reads until the peer hangs up or dies, or this rank hangs up.
func (l *link) listen(abort func(error)) {
	defer close(l.silent)
	for decoder := gob.NewDecoder(l.in); ; {
		var m message
		switch err := decoder.Decode(&m); {
		case err != nil:
			abort(errs.New(errs.ErrPeerLost, "rank %d has died", l.peer))
			return
		case m.PeerLost:
			abort(errs.New(errs.ErrPeerLost, "%s", m.Failure))
		case m.Failure != "":
			abort(errors.New(m.Failure))
		}
		if m.Last {
			return
		}
		l.mu.Lock()
		l.inbox = append(l.inbox, m.Data)
		l.mu.Unlock()
		select {
		case l.arrival <- struct{}{}:
		default:
		}
	}
}

func (l *link) write(m message) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	return l.encoder.Encode(m)
}

func (l *link) send(ctx context.Context, data []byte) error {
	if l.write(message{Data: data}) == nil {
		return nil
	}
	select { // its last message says why
	case <-l.silent:
	case <-ctx.Done():
	}
	return l.left()
}

func (l *link) receive(ctx context.Context, size int) ([]byte, error) {
	for silent := false; ; {
		data, found := l.take()
		switch {
		case found && len(data) != size:
			return nil, errs.New(errs.ErrInvalidArgument, "rank %d sent %d bytes, not %d", l.peer, len(data), size)
		case found:
			return data, nil
		case silent:
			return nil, l.left()
		}
		select {
		case <-l.arrival:
		case <-l.silent:
			silent = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *link) take() (data []byte, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found = len(l.inbox) > 0
	if found {
		data, l.inbox[0] = l.inbox[0], nil
		l.inbox = l.inbox[1:]
	}
	return data, found
}

func (l *link) left() error { return errs.New(errs.ErrPeerLost, "rank %d has left", l.peer) }

// hangUp tells the peer why, if it is still there to listen, and ends every call on the link.
func (l *link) hangUp(failure error) {
	last := message{Last: true, PeerLost: errors.Is(failure, errs.ErrPeerLost)}
	if failure != nil {
		last.Failure = failure.Error()
	}
	_ = l.out.SetWriteDeadline(time.Now().Add(5 * time.Second))
	_ = l.write(last)
	_ = closeAll([]*link{l})
}
